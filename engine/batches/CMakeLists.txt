target_sources(tessera_batches PRIVATE
  batch.cc
  batch_dealer.cc
  block_cache.cc
  block_file.cc
  block_parser.cc
  block_source.cc
  chunk.cc
  holdout.cc
  parse_queue.cc
  reader_buffers.cc
  row_stream.cc
  shuffle_window.cc
  stream_pieces.cc)
