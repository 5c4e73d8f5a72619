cmake_minimum_required(VERSION 3.25)
project(Tessera VERSION 0.1.0 LANGUAGES CXX)

set(TESSERA_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO where a toolkit is found")
set(TESSERA_MPI AUTO CACHE STRING "Build the MPI transport: ON, OFF, or AUTO where MPI is found")
option(TESSERA_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TESSERA_WERROR "Treat compiler warnings as errors" OFF)
set(TESSERA_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The engine goes into a shared library, which shows nothing but the public API.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()

include(third_party/libraries.cmake)
include(third_party/cuda.cmake)
include(third_party/mpi.cmake)
include(third_party/arrow.cmake)

add_library(tessera_options INTERFACE)
target_include_directories(tessera_options INTERFACE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/engine/include)
target_compile_options(tessera_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>"
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${TESSERA_WERROR}>>:-Werror>"
  # A project that includes this one may have no build type.
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<CONFIG:>>:-O2>"
  # These let loops over the shared formulas vectorize. None of them changes a result.
  "$<$<COMPILE_LANGUAGE:CXX>:-fopenmp-simd;-fno-math-errno;-fno-trapping-math>")
# Every instruction set costs build time: keep AVX-512, AVX2, SSE4, NEON and plain C++.
target_compile_definitions(tessera_options INTERFACE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_AVX3_DL|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")
if(TESSERA_SANITIZE)
  target_compile_options(tessera_options INTERFACE
    "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${TESSERA_SANITIZE};-fno-sanitize-recover=all;-fno-omit-frame-pointer>")
  target_link_options(tessera_options INTERFACE -fsanitize=${TESSERA_SANITIZE})
endif()

# Parsing the libraries' headers is most of the work of compiling a file.
function(tessera_precompile target)
  set(headers algorithm array chrono cmath deque filesystem functional map memory mutex optional set span string thread
    vector absl/status/statusor.h absl/strings/str_format.h absl/strings/str_join.h absl/strings/str_split.h
    google/protobuf/generated_message_reflection.h google/protobuf/extension_set.h google/protobuf/message.h ${ARGN})
  list(TRANSFORM headers REPLACE ".+" "<\\0>")
  target_precompile_headers(${target} PRIVATE ${headers})
endfunction()

# Makes a module one of the plug-ins that the program loads.
add_custom_target(tessera_plugins)
function(tessera_plugin target)
  target_link_libraries(${target} PRIVATE tessera_options absl::statusor absl::str_format)
  set_target_properties(${target} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/tessera
    INSTALL_RPATH $ORIGIN
    INSTALL_RPATH_USE_LINK_PATH ON)
  if(SKBUILD)  # NVIDIA's wheels lie beside the package.
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH $ORIGIN/../../../nvidia/cu13/lib $ORIGIN/../../../nvidia/nccl/lib)
  endif()
  add_dependencies(tessera_plugins ${target})
  install(TARGETS ${target} LIBRARY DESTINATION lib/tessera)
endfunction()

add_subdirectory(kernels)
add_subdirectory(proto)
add_subdirectory(engine)
include(tools/package/install.cmake)
if(PROJECT_IS_TOP_LEVEL OR TESSERA_TESTS)
  add_subdirectory(tools/generate)
  add_subdirectory(tools/tune)
  add_subdirectory(tools/serve)
  add_subdirectory(tools/cli)
  add_subdirectory(tools/examples)
  add_subdirectory(tools/python)
  add_subdirectory(benchmarks)
endif()
if(CMAKE_BUILD_TYPE STREQUAL "Demo")
  target_compile_options(tessera_kernels PRIVATE -O3)
endif()
# The upper layers instantiate the same templates in every file, so builds that are run only briefly compile each as
# one. That takes distinct names in its files' unnamed namespaces.
if(CMAKE_BUILD_TYPE STREQUAL "Demo" OR TESSERA_SANITIZE)
  set_target_properties(tessera_model tessera_config tessera_checkpoint tessera_monitor tessera_runtime tessera_train
    tessera_serve tessera_export tessera_api tessera_tune tessera PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()
if(TESSERA_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(tools/docs)
endif()
