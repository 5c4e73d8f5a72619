target_sources(tessera_engine PRIVATE
  block_parser.cc
  block_source.cc
  chunk.cc
  column_index.cc
  delimited_layout.cc
  holdout.cc
  inspect.cc
  parquet_input.cc
  parse_queue.cc
  pipe.cc
  reader_buffers.cc
  record_boundary.cc
  record_splitter.cc
  row_splitter.cc
  row_stream.cc
  shuffle_window.cc
  sparse_text.cc
  table_folders.cc
  text_block.cc
  text_encoding.cc
  text_file.cc)
target_include_directories(tessera_engine SYSTEM PUBLIC ${ZSTD_INCLUDE_DIR})
target_link_libraries(tessera_engine PRIVATE ${ZSTD_LIBRARY})
