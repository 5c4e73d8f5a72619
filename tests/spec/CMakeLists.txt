target_sources(tessera_tests PRIVATE field_options_test.cc messages_test.cc)
