add_executable(serving_benchmark serving_benchmark.cc)
target_link_libraries(serving_benchmark PRIVATE Tessera::tessera tessera_options Threads::Threads)
add_executable(tune_functions EXCLUDE_FROM_ALL tune_functions.cc)
target_link_libraries(tune_functions PRIVATE tessera_tune)

# tuning/run.sh builds the same with nvcc alone.
if(TESSERA_HAS_CUDA)
  add_executable(tuning_tables tuning/tables.cc)
  target_link_libraries(tuning_tables PRIVATE tessera_cuda_tables)
endif()

# These two are built only when they are named.
find_package(benchmark QUIET)
if(benchmark_FOUND)
  add_executable(kernel_benchmarks EXCLUDE_FROM_ALL
    kernels/collectives.cc
    kernels/limits.cc
    kernels/main.cc
    kernels/matrix.cc
    kernels/model.cc
    kernels/random_batches.cc
    kernels/suite.cc
    kernels/text.cc)
  target_link_libraries(kernel_benchmarks PRIVATE tessera_generate benchmark::benchmark ${CMAKE_DL_LIBS})
  add_dependencies(kernel_benchmarks tessera_plugins)
endif()

if(benchmark_FOUND AND TESSERA_HAS_CUDA AND TESSERA_TESTS)
  add_custom_target(gpu_kit
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/gpu_kit/pack.sh ${PROJECT_BINARY_DIR} ${PROJECT_BINARY_DIR}/tessera-gpu-kit.tar.gz
    VERBATIM)
  add_dependencies(gpu_kit tessera tessera_tests kernel_benchmarks)
endif()
