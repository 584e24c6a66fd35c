find_package(flatbuffers CONFIG REQUIRED)
find_library(XXHASH_LIBRARY libxxhash.a REQUIRED)

# Installs ferrule_NAME, and offers it as Ferrule::NAME, here and through find_package.
function(ferrule_publish)
  foreach(name IN LISTS ARGN)
    get_target_property(type ferrule_${name} TYPE)
    if(type STREQUAL EXECUTABLE)
      add_executable(Ferrule::${name} ALIAS ferrule_${name})
    else()
      add_library(Ferrule::${name} ALIAS ferrule_${name})
    endif()
    set_target_properties(ferrule_${name} PROPERTIES EXPORT_NAME ${name})
    install(TARGETS ferrule_${name} EXPORT FerruleTargets LIBRARY DESTINATION lib ARCHIVE DESTINATION lib)
  endforeach()
endfunction()

add_library(ferrule_headers INTERFACE)
target_include_directories(ferrule_headers INTERFACE $<BUILD_LOCAL_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                           $<INSTALL_INTERFACE:include>)
target_include_directories(ferrule_headers SYSTEM INTERFACE $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>)
target_compile_features(ferrule_headers INTERFACE cxx_std_20)

# The headers under src/, for Ferrule's own libraries and programs.
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
add_library(ferrule_internal INTERFACE)
target_include_directories(ferrule_internal INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(ferrule_internal SYSTEM INTERFACE ${generated})
target_link_libraries(ferrule_internal INTERFACE fmt::fmt)

add_custom_command(
  OUTPUT ${generated}/format_generated.h
  COMMAND flatbuffers::flatc --cpp --cpp-std c++17 --gen-object-api --gen-compare -o ${generated}
          ${CMAKE_CURRENT_SOURCE_DIR}/format/format.fbs
  DEPENDS format/format.fbs
  VERBATIM)

# Each of these becomes a string literal, NAME.inc.
set(headers cpu_launch.h func_registry.h kernel.h kernel_cpu.h name_scan.h)
list(TRANSFORM headers PREPEND ${PROJECT_SOURCE_DIR}/include/ferrule/)
file(GLOB templates authoring/template/*)
foreach(path IN LISTS headers templates ITEMS ${CMAKE_CURRENT_SOURCE_DIR}/target/catalogue.json)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  cmake_path(GET path FILENAME name)
  file(READ ${path} text)
  file(CONFIGURE OUTPUT ${generated}/${name}.inc CONTENT [[R"embedded(@text@)embedded"]] @ONLY)
endforeach()

file(GLOB runtime_sources CONFIGURE_DEPENDS micro/*.c core/*.cpp registry/*.cpp transport/*.cpp format/*.cpp
     definition/*.cpp binding/*.cpp execution/*.cpp hosting/*.cpp engine/*.cpp)
add_library(ferrule_runtime SHARED ${runtime_sources} ${generated}/format_generated.h)
set_target_properties(ferrule_runtime PROPERTIES OUTPUT_NAME ferrule)
target_link_libraries(ferrule_runtime PUBLIC Ferrule::headers INTERFACE ferrule_libstdcxx
                      PRIVATE ferrule_internal ${XXHASH_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS})
# Drivers and plugins keep threads and callbacks that must never outlive this library's code.
target_link_options(ferrule_runtime PRIVATE LINKER:-z,nodelete LINKER:--exclude-libs,ALL)
if(NOT CMAKE_CXX_FLAGS MATCHES -fsanitize)
  # It stays under 1 MB, and calls its own functions directly.
  set_source_files_properties(engine/inspect.cpp hosting/operator_schema.cpp format/engine_file.cpp
                              PROPERTIES COMPILE_OPTIONS -Os)
  target_link_options(ferrule_runtime PRIVATE LINKER:--gc-sections,--hash-style=gnu,-Bsymbolic-functions)
endif()
if(SKBUILD)
  # Where the wheel of NVRTC puts it, seen from the Python package.
  set_target_properties(ferrule_runtime PROPERTIES INSTALL_RPATH $ORIGIN/../../nvidia/cu13/lib)
endif()

find_package(nlohmann_json CONFIG REQUIRED)
file(GLOB target_sources CONFIGURE_DEPENDS target/*.cpp codegen/*.cpp)
add_library(ferrule_target SHARED ${target_sources})
target_link_libraries(ferrule_target PUBLIC Ferrule::runtime PRIVATE ferrule_internal nlohmann_json::nlohmann_json)

add_executable(ferrule_embed embed/main.cpp)
set_target_properties(ferrule_embed PROPERTIES OUTPUT_NAME ferrule-embed)
target_link_libraries(ferrule_embed PRIVATE Ferrule::target ferrule_internal)
ferrule_publish(headers libstdcxx runtime target embed)
ferrule_export_only(${library_exports} ferrule_runtime ferrule_target)
ferrule_compile_in_batches(ferrule_runtime ferrule_target)

if(NOT FERRULE_BUILDER)
  return()
endif()

find_package(PNG REQUIRED)
find_package(JPEG REQUIRED)
find_library(EXIF_LIBRARY exif REQUIRED)
file(GLOB io_sources CONFIGURE_DEPENDS io/*.cpp)
add_library(ferrule_io SHARED ${io_sources})
target_link_libraries(ferrule_io PUBLIC Ferrule::runtime
                      PRIVATE ferrule_internal nlohmann_json::nlohmann_json PNG::PNG JPEG::JPEG ${EXIF_LIBRARY})

find_package(protobuf CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)
file(GLOB builder_sources CONFIGURE_DEPENDS builder/*.cpp export/*.cpp authoring/*.cpp check/*.cpp)
add_library(ferrule_builder SHARED ${builder_sources})
target_link_libraries(ferrule_builder PUBLIC Ferrule::target
                      PRIVATE Ferrule::io ferrule_internal nlohmann_json::nlohmann_json ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)

find_package(CLI11 CONFIG REQUIRED)
file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(ferrule_cli ${cli_sources})
set_target_properties(ferrule_cli PROPERTIES OUTPUT_NAME ferrule)
target_compile_definitions(ferrule_cli PRIVATE FERRULE_VERSION="${PROJECT_VERSION}")
target_link_libraries(ferrule_cli PRIVATE Ferrule::builder Ferrule::io ferrule_internal CLI11::CLI11
                                          nlohmann_json::nlohmann_json)
ferrule_publish(io builder cli)
ferrule_export_only(${library_exports} ferrule_io ferrule_builder)
ferrule_compile_in_batches(ferrule_io ferrule_builder ferrule_cli)
