target_sources(tessera_tests PRIVATE
  absence_test.cc
  client_test.cc
  fake_store.cc
  fault_sweep_test.cc
  large_file_test.cc
  lease_test.cc
  opening_test.cc
  pace_test.cc
  parquet_test.cc
  parquet_writer.cc
  requests_test.cc
  server_test.cc
  store_file_system_test.cc
  store_server.cc)
set_source_files_properties(fake_store.cc store_server.cc TARGET_DIRECTORY tessera_tests PROPERTIES
  COMPILE_DEFINITIONS TESSERA_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

if(TESSERA_HAS_ARROW)
  add_executable(write_parquet write_parquet.cc)
  target_include_directories(write_parquet PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(write_parquet PRIVATE -O0)
  target_link_libraries(write_parquet PRIVATE tessera_arrow_libraries)
  add_library(fake_libhdfs MODULE fake_libhdfs.cc)
  target_compile_options(fake_libhdfs PRIVATE -O0)
  target_link_libraries(fake_libhdfs PRIVATE nlohmann_json::nlohmann_json)
  set_target_properties(fake_libhdfs PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY $<TARGET_FILE_DIR:tessera_tests>)
  add_dependencies(tessera_tests fake_libhdfs write_parquet)
endif()
