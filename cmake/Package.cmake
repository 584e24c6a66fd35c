# Makes both the build tree and an installation a package: `include` has every header that a plugin needs, and
# `lib/cmake/Ferrule` what find_package reads.
include(CMakePackageConfigHelpers)

find_file(DLPACK_HEADER dlpack/dlpack.h REQUIRED)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/dlpack)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include/ferrule ${PROJECT_BINARY_DIR}/include/ferrule SYMBOLIC)
file(COPY_FILE ${DLPACK_HEADER} ${PROJECT_BINARY_DIR}/include/dlpack/dlpack.h ONLY_IF_DIFFERENT)
install(DIRECTORY include/ferrule ${PROJECT_BINARY_DIR}/include/dlpack DESTINATION include)
install(FILES LICENSE DESTINATION share/ferrule)

set(package lib/cmake/Ferrule)
foreach(name FerruleConfig.cmake FerrulePlugin.cmake plugin.map)
  configure_file(cmake/${name} ${package}/${name} COPYONLY)
  install(FILES cmake/${name} DESTINATION ${package})
endforeach()
write_basic_package_version_file(${package}/FerruleConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/${package}/FerruleConfigVersion.cmake DESTINATION ${package})
export(EXPORT FerruleTargets NAMESPACE Ferrule:: FILE ${package}/FerruleTargets.cmake)
install(EXPORT FerruleTargets NAMESPACE Ferrule:: DESTINATION ${package})

# The conda packages whose code an installation holds, as libraries or compiled into ours.
set(packages cli11 dlpack flatbuffers fmt libabseil libboost libexif libhwy libjpeg-turbo libonnx libpng libprotobuf
             libzlib nanobind nlohmann_json xxhash)
cmake_path(SET conda_prefix NORMALIZE ${DLPACK_HEADER}/../../..)
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.so OUTPUT_VARIABLE libstdcxx
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_program(PATCHELF patchelf REQUIRED)
set(symbol_map ${PROJECT_BINARY_DIR}/bundled_symbols.txt)
foreach(name PATCHELF CMAKE_NM CMAKE_OBJDUMP libstdcxx symbol_map conda_prefix packages)
  install(CODE "set(${name} [[${${name}}]])")
endforeach()
install(SCRIPT cmake/Bundle.cmake)
