target_sources(tessera_tests PRIVATE
  defaults_test.cc
  integer_codes_test.cc
  steering_test.cc
  stopping_test.cc)
