target_sources(tessera_tests PRIVATE
  features_test.cc
  ip_test.cc
  numbers_test.cc
  spellings_test.cc
  typed_cells_test.cc)
