# The Python package. In a wheel, it is the prefix that everything else is installed under.
if(SKBUILD)
  return()
endif()

# With PYTHONPATH=build/python, the sources run against this build.
set(package ${PROJECT_BINARY_DIR}/python/tessera)
file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS tessera/*.py)
foreach(target ${sources} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
  cmake_path(GET target FILENAME name)
  file(CREATE_LINK ${target} ${package}/${name} SYMBOLIC)
endforeach()
