target_sources(tessera_tests PRIVATE
  matmul_test.cc
  thread_pool_test.cc)
