target_sources(tessera_tests PRIVATE
  file_choice_test.cc
  json_lines_test.cc
  other_programs_test.cc
  parquet_input_test.cc
  pipes_test.cc
  public_files_test.cc
  sparse_test.cc
  text_forms_test.cc)
