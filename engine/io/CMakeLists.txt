target_sources(tessera_io PRIVATE
  bucket.cc
  byte_stream.cc
  file_system.cc
  frame/array_cursor.cc
  frame/arrow_schema.cc
  frame/frame_data.cc
  frame/frame_file_system.cc
  frame/held_frame.cc
  frame/short_values.cc
  frame/spooled_frame.cc
  frame_streams.cc
  input_paths.cc
  json_lines_writer.cc
  lease.cc
  local_file.cc
  local_file_system.cc
  local_lock.cc
  metered_file_system.cc
  object_store.cc
  output_file.cc
  parquet.cc
  pieces.cc
  pipe.cc
  read_cache.cc
  scratch_file.cc
  side_by_side.cc
  store_file_system.cc
  store_writers.cc
  typed_cell.cc
  zip_stream.cc)

# Frames and the Arrow plug-in share these.
add_library(tessera_columns OBJECT
  columns/column_cursor.cc
  columns/composite_cells.cc
  columns/meaning.cc
  columns/row_packer.cc
  columns/tile_packer.cc)
target_link_libraries(tessera_columns PRIVATE tessera_options absl::statusor absl::str_format absl::time)
target_sources(tessera_io PRIVATE $<TARGET_OBJECTS:tessera_columns>)
add_subdirectory(arrow)
