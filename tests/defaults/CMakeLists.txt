target_sources(tessera_tests PRIVATE
  column_types_test.cc
  defaults_test.cc
  holdout_test.cc
  integer_codes_test.cc
  schedule_test.cc
  seen_ranges_test.cc
  stopping_test.cc
  values_test.cc
  vocabulary_test.cc)
