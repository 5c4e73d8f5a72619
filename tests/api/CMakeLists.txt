# The C++ blocks of the library's page, which run_test.cc includes.
set(page ${PROJECT_SOURCE_DIR}/docs/library.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page})
file(READ ${page} rest)
set(snippets)
while(rest MATCHES "```cpp\n([^`]*)```(.*)")
  string(APPEND snippets "${CMAKE_MATCH_1}")
  set(rest "${CMAKE_MATCH_2}")
endwhile()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/library_snippets.inc CONTENT "@snippets@" @ONLY)

target_sources(tessera_tests PRIVATE
  api_fixture.cc
  export_test.cc
  frame_test.cc
  model_test.cc
  model_types_test.cc
  run_test.cc
  trainer_test.cc)

add_executable(cluster_trainer cluster_trainer.cc)
target_link_libraries(cluster_trainer PRIVATE Tessera::tessera tessera_options)
add_dependencies(tessera_tests cluster_trainer online_training)
