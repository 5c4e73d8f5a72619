# The package, on this build's library. Python could not load one that has a sanitizer.
if(NOT PROJECT_IS_TOP_LEVEL OR TESSERA_SANITIZE OR NOT TESSERA_HAS_ARROW)
  return()
endif()
foreach(part Estimators Frames Jobs)
  string(TOLOWER test_${part}.py file)
  add_test(NAME PythonTest.${part} COMMAND sh -c [=[[ -n "$TESSERA_PYTHON" ] || exit 77; exec "$TESSERA_PYTHON" "$@"]=] -
    -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/${file})
  set_tests_properties(PythonTest.${part} PROPERTIES
    SKIP_RETURN_CODE 77 ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python;PYTHONDONTWRITEBYTECODE=1")
endforeach()
