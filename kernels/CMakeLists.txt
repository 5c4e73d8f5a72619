add_library(tessera_kernels STATIC
  cpu/cpu_backend.cc
  cpu/group_keys.cc
  cpu/interactions.cc
  cpu/layers.cc
  cpu/matmul.cc
  cpu/metrics.cc
  cpu/pool.cc
  cpu/route_keys.cc
  cpu/row_products.cc
  cpu/sort_uses.cc
  cpu/sparse_matmul.cc
  cpu/thread_pool.cc
  cpu/update_dense.cc
  cpu/update_rows.cc
  cuda_plugin.cc
  host_memory.cc
  plugin.cc)
# A new row must get the same bits there as in a cache, whose code is compiled without fused multiply-adds.
set_source_files_properties(cpu/group_keys.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
target_link_libraries(tessera_kernels
  PUBLIC tessera_options absl::status absl::statusor absl::strings absl::str_format hwy::hwy Threads::Threads
  PRIVATE hwy::hwy_contrib ${CMAKE_DL_LIBS})

if(TESSERA_HAS_CUDA)
  add_library(tessera_cuda_probe MODULE cuda/probe.cc)
  # benchmarks/tuning links these too.
  add_library(tessera_cuda_tables OBJECT cuda/group_keys.cu cuda/pool.cu cuda/sort.cu cuda/update_rows.cu)
  target_compile_options(tessera_cuda_tables PUBLIC $<$<COMPILE_LANGUAGE:CUDA>:-lineinfo>)
  target_link_libraries(tessera_cuda_tables PUBLIC tessera_options CUDA::cudart)
  add_library(tessera_cuda MODULE
    cuda/cuda_backend.cc
    cuda/dense.cu
    cuda/interactions.cu
    cuda/layers.cu
    cuda/memory_meter.cc
    cuda/metrics.cu
    cuda/pair_dots.cu
    cuda/pinned_memory.cc
    cuda/product_check.cu
    cuda/products.cc
    cuda/route_keys.cu
    cuda/transfer_rows.cu
    host_memory.cc)
  target_link_libraries(tessera_cuda PRIVATE tessera_cuda_tables CUDA::cublasLt ${CMAKE_DL_LIBS})
  set(plugins tessera_cuda_probe tessera_cuda)
  if(TESSERA_HAS_NCCL)
    add_library(tessera_nccl MODULE cuda/add_rows.cu cuda/nccl_communicator.cc)
    target_include_directories(tessera_nccl SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
    target_link_libraries(tessera_nccl PRIVATE ${NCCL_LIBRARY})
    list(APPEND plugins tessera_nccl)
  endif()
  foreach(plugin ${plugins})
    target_link_libraries(${plugin} PRIVATE CUDA::cudart)
    tessera_plugin(${plugin})
  endforeach()
endif()
