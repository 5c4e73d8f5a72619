add_executable(tessera_tests
  checkpoint/faults_test.cc
  cli/advice_test.cc
  cli/cli_fixture.cc
  cli/encodings_test.cc
  cli/errors_test.cc
  cli/hosts_test.cc
  cli/placement_test.cc
  cli/ranks_test.cc
  cli/resume_test.cc
  cli/status_test.cc
  cli/stored_data_test.cc
  cli/tiers_test.cc
  cli/train_test.cc
  comm/communicator_test.cc
  data/reader_test.cc
  embedding/key_map_test.cc
  features/features_test.cc
  features/ip_test.cc
  kernels/thread_pool_test.cc
  model/model_checks.cc
  model/model_rig.cc
  model/model_test.cc
  model/reference_model.cc
  model/sharded_model_test.cc
  plan/plan_test.cc
  support/backends.cc
  support/files.cc
  support/ranks.cc
  tiers/spill_log_test.cc
  train/metrics_test.cc)
set_source_files_properties(cli/cli_fixture.cc cli/stored_data_test.cc PROPERTIES
  COMPILE_DEFINITIONS TESSERA_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(tessera_tests PRIVATE -O1)  # Builds in half the time.
target_link_libraries(tessera_tests PRIVATE tessera_engine GTest::gmock GTest::gtest_main nlohmann_json::nlohmann_json)
add_dependencies(tessera_tests tessera)

include(GoogleTest)
gtest_discover_tests(tessera_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 1200)
