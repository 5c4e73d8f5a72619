target_sources(tessera_tests PRIVATE
  batch_dealer_test.cc
  block_file_test.cc
  kept_rows_test.cc
  kept_stream_test.cc)
