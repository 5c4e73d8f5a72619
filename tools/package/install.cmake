# cmake --install, find_package(Tessera) and CPack. Folders are fixed relative to the prefix, since the program
# and the library find their plug-ins from where they lie.
include(CMakePackageConfigHelpers)

install(TARGETS tessera_library EXPORT Tessera LIBRARY DESTINATION lib FILE_SET HEADERS DESTINATION include)
install(EXPORT Tessera NAMESPACE Tessera:: FILE TesseraConfig.cmake DESTINATION lib/cmake/Tessera)
# Source written against one release compiles against every later one.
write_basic_package_version_file(${PROJECT_BINARY_DIR}/TesseraConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/TesseraConfigVersion.cmake DESTINATION lib/cmake/Tessera)
separate_arguments(TESSERA_BUNDLED_PACKAGES)  # Those whose code tools/wheel.sh puts into the wheel.
foreach(package ${TESSERA_BUNDLED_PACKAGES})
  if(package MATCHES "-dev$" AND EXISTS /usr/share/doc/${package}/copyright)
    file(REAL_PATH /usr/share/doc/${package}/copyright notice)
    install(FILES ${notice} DESTINATION share/doc/tessera/licenses RENAME ${package})
  endif()
endforeach()
if(SKBUILD OR NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

install(FILES README.md DESTINATION share/doc/tessera)
install(DIRECTORY docs proto tools/examples DESTINATION share/doc/tessera PATTERN CMakeLists.txt EXCLUDE
        PATTERN __pycache__ EXCLUDE)

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_NAME tessera)
set(CPACK_PACKAGE_FILE_NAME tessera-${PROJECT_VERSION}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Trains and serves wide-and-deep models within a stated memory limit")
set(CPACK_PACKAGE_CONTACT "Tessera" CACHE STRING "The maintainer named in packages")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "The tessera program, its C++ library and headers, and its plug-ins.")
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS openmpi-bin)
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_LIST_DIR}/debian_depends.cmake)
set(CPACK_TESSERA_BINARY_DIR ${PROJECT_BINARY_DIR})
include(CPack)
