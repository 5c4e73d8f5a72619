if(TESSERA_HAS_ARROW)
  add_library(tessera_arrow MODULE
    ../../base/printable.cc ../../base/utf8.cc
    ../../base/text.cc
    ../local_file.cc
    ../typed_cell.cc
    arrow_store.cc
    bounded_pool.cc
    column_copier.cc
    gcs_store.cc
    hdfs_store.cc
    parquet_cursor.cc
    parquet_file.cc
    parquet_footer.cc
    parquet_schema.cc
    parquet_writer.cc
    row_group_reader.cc
    store_clients.cc
    store_environment.cc)
  target_link_libraries(tessera_arrow PRIVATE tessera_columns tessera_arrow_libraries absl::time simdjson::simdjson)
  tessera_plugin(tessera_arrow)
  if(TESSERA_ARROW_RUNTIME_LIBRARIES)  # An installed copy has its own, and must not look in the cache.
    set_target_properties(tessera_arrow PROPERTIES INSTALL_RPATH_USE_LINK_PATH OFF)
    install(FILES ${TESSERA_ARROW_RUNTIME_LIBRARIES} DESTINATION lib/tessera)
    foreach(folder ${TESSERA_ARROW_LICENSES})
      install(DIRECTORY ${folder}/ DESTINATION share/doc/tessera/arrow-licenses)
    endforeach()
  endif()
endif()
