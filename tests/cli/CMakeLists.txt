target_sources(tessera_tests PRIVATE
  absurd_input_test.cc
  advice_test.cc
  cli_fixture.cc
  encodings_test.cc
  errors_test.cc
  hosts_test.cc
  job_changes_test.cc
  overrides.cc
  placement_test.cc
  ranks_test.cc
  resume_test.cc
  status_test.cc
  stored_data_test.cc
  stored_jobs_test.cc
  tiers_test.cc
  train_test.cc
  warm_start_test.cc)
