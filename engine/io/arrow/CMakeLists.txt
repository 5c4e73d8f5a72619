if(TESSERA_HAS_ARROW)
  add_library(tessera_arrow MODULE
    ../../base/printable.cc ../../base/utf8.cc
    ../../base/text.cc
    ../local_file.cc
    ../typed_cell.cc
    arrow_store.cc
    bounded_pool.cc
    column_copier.cc
    column_cursor.cc
    composite_cells.cc
    gcs_store.cc
    hdfs_store.cc
    parquet_file.cc
    parquet_footer.cc
    parquet_schema.cc
    parquet_writer.cc
    row_group_reader.cc
    row_packer.cc
    store_clients.cc
    store_environment.cc)
  target_link_libraries(tessera_arrow PRIVATE tessera_arrow_libraries absl::time simdjson::simdjson)
  tessera_plugin(tessera_arrow)
  if(TESSERA_ARROW_RUNTIME_LIBRARIES)  # An installed copy has its own, and must not look in the cache.
    set_target_properties(tessera_arrow PROPERTIES INSTALL_RPATH_USE_LINK_PATH OFF)
    install(FILES ${TESSERA_ARROW_RUNTIME_LIBRARIES} DESTINATION lib/tessera)
    install(DIRECTORY ${TESSERA_ARROW_INCLUDE_DIR}/../licenses/ DESTINATION share/doc/tessera/arrow-licenses)
  endif()
endif()
