target_sources(tessera_data PRIVATE
  column_index.cc
  delimited_layout.cc
  dialect.cc
  file_start.cc
  inspect.cc
  json_lines.cc
  parquet_input.cc
  plain_spelling.cc
  record_boundary.cc
  record_splitter.cc
  row_splitter.cc
  sparse_text.cc
  table_folders.cc
  text_block.cc
  text_encoding.cc
  text_file.cc
  zeek_layout.cc)
