target_sources(tessera_tests PRIVATE check_device_test.cc library_faults_test.cc tuning_test.cc)
if(TESSERA_HAS_CUDA)
  add_dependencies(tessera_tests tuning_tables)
endif()

# Under this name, it also stands in for NVML once it is preloaded.
if(TESSERA_HAS_NCCL AND CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.3)
  add_library(cuda_mock SHARED cuda_mock.cc)
  set_target_properties(cuda_mock PROPERTIES NO_SONAME ON CXX_VISIBILITY_PRESET default)
  target_include_directories(cuda_mock SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_options(cuda_mock PRIVATE LINKER:-soname,libnvidia-ml.so.1 LINKER:--no-as-needed)
  target_link_libraries(cuda_mock PRIVATE CUDA::cudart CUDA::cublasLt ${NCCL_LIBRARY} ${CMAKE_DL_LIBS})
  add_dependencies(tessera_tests cuda_mock)
endif()
