cmake_minimum_required(VERSION 3.28)
project(Ferrule VERSION 0.1.0 LANGUAGES C CXX)

option(FERRULE_BUILDER "Build the builder and the command, which need libonnx" ON)
option(FERRULE_PYTHON "Build the Python package" ${PROJECT_IS_TOP_LEVEL})
option(FERRULE_EXAMPLES "Build the examples and the C++ benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(FERRULE_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

# The build tree is laid out as an installation is: libferrule.so finds its plugins in the folder `ferrule` beside it.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# So that cmake/Bundle.cmake finds what the installed files need.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

find_package(fmt CONFIG REQUIRED)
find_package(Threads REQUIRED)
include(cmake/FerrulePlugin.cmake)

# Compiles a target's files in batches. Most of each file's time goes to the same headers, in the compiler and in the linter.
function(ferrule_compile_in_batches)
  set_target_properties(${ARGN} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 8)
  # GCC takes a file of a batch for a header.
  set_property(TARGET ${ARGN} APPEND PROPERTY COMPILE_OPTIONS $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
endfunction()

# Hidden visibility leaves the standard library's templates exported, and a version script does not.
function(ferrule_export_only script)
  set_property(TARGET ${ARGN} APPEND PROPERTY LINK_OPTIONS LINKER:--version-script=${script})
  set_property(TARGET ${ARGN} APPEND PROPERTY LINK_DEPENDS ${script})
endfunction()
set(library_exports ${PROJECT_BINARY_DIR}/library.map)
set(module_exports ${PROJECT_SOURCE_DIR}/cmake/module.map)
configure_file(cmake/library.map.in ${library_exports})

add_library(ferrule_libstdcxx STATIC hosts/libstdcxx.cpp)
set_target_properties(ferrule_libstdcxx PROPERTIES ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
link_libraries($<BUILD_LOCAL_INTERFACE:ferrule_libstdcxx>)

add_subdirectory(src)
add_subdirectory(plugins)
if(FERRULE_BUILDER)
  add_subdirectory(hosts)
endif()
if(FERRULE_PYTHON)
  add_subdirectory(python)
endif()
if(FERRULE_EXAMPLES)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
if(FERRULE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

include(cmake/Package.cmake)

if(FERRULE_SANITIZE)
  include(cmake/Precompile.cmake)
endif()
