target_sources(tessera_tests PRIVATE
  features_test.cc
  ip_test.cc
  number_encoder_test.cc)
