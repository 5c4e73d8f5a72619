target_sources(tessera_tests PRIVATE
  limits_test.cc
  machine_test.cc
  plan_test.cc)

add_library(fake_nfs MODULE fake_nfs.cc)
set_target_properties(fake_nfs PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY $<TARGET_FILE_DIR:tessera_tests>)
add_dependencies(tessera_tests fake_nfs)
