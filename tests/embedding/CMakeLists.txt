target_sources(tessera_tests PRIVATE
  half_test.cc
  key_map_test.cc
  reference_tables.cc
  slot_pool_test.cc
  spill_log_test.cc
  table_jobs_test.cc
  table_rig.cc
  tables_test.cc)
