# From the bottom. Each is a library that may include only those before it, which tools/check_layers.py checks.
set(TESSERA_LAYERS base memory spec io comm data features batches embedding model
  config checkpoint monitor runtime train serve export)

# All layers are compiled alike, so that they can share one precompiled header.
add_library(tessera_dependencies INTERFACE)
target_include_directories(tessera_dependencies SYSTEM INTERFACE
  ${ISAL_INCLUDE_DIR} ${MINIZIP_INCLUDE_DIR} ${UTF8PROC_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR} ${ZSTD_INCLUDE_DIR})
target_link_libraries(tessera_dependencies INTERFACE
  tessera_kernels tessera_proto absl::flat_hash_map absl::time
  FastFloat::fast_float nlohmann_json::nlohmann_json ZLIB::ZLIB ${ISAL_LIBRARY} ${ZSTD_LIBRARY}
  BZip2::BZip2 LibLZMA::LibLZMA ${MINIZIP_LIBRARY} simdjson::simdjson ${UTF8PROC_LIBRARY})

set(below tessera_dependencies)
foreach(layer ${TESSERA_LAYERS})
  add_library(tessera_${layer} STATIC)
  add_subdirectory(${layer})
  target_link_libraries(tessera_${layer} PUBLIC ${below})
  if(layer STREQUAL "base")
    tessera_precompile(tessera_base)
  else()
    target_precompile_headers(tessera_${layer} REUSE_FROM tessera_base)
  endif()
  set(below tessera_${layer})
endforeach()
add_library(tessera_engine ALIAS ${below})

# The public API. The command line and the tests link its objects, and other programs the shared library.
add_library(tessera_api OBJECT)
add_subdirectory(api)
set_source_files_properties(api/c_api.cc api/version.cc PROPERTIES COMPILE_DEFINITIONS TESSERA_VERSION="${PROJECT_VERSION}")
target_link_libraries(tessera_api PUBLIC tessera_engine)
target_precompile_headers(tessera_api REUSE_FROM tessera_base)

add_library(tessera_library SHARED)
add_library(Tessera::tessera ALIAS tessera_library)
target_link_libraries(tessera_library PRIVATE tessera_api)
target_compile_features(tessera_library INTERFACE cxx_std_20)
file(GLOB public_headers include/tessera/*.h)
target_sources(tessera_library INTERFACE FILE_SET HEADERS BASE_DIRS include FILES ${public_headers})
target_link_options(tessera_library PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/api/symbols.map)
set_target_properties(tessera_library PROPERTIES OUTPUT_NAME tessera EXPORT_NAME tessera)
if(NOT SKBUILD)  # A wheel holds no links.
  set_target_properties(tessera_library PROPERTIES
    VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endif()
add_dependencies(tessera_library tessera_plugins)
