target_sources(tessera_tests PRIVATE
  faults_test.cc
  outputs_test.cc
  readers_test.cc
  restart_test.cc
  unfinished_test.cc)
