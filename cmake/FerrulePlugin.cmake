# ferrule_add_plugin(NAME SOURCES file... [KERNELS file...])
#
# Builds libNAME.so, which exports one entry point and links nothing of Ferrule's. Each portable kernel file, say
# my_op.kernel, becomes a header "my_op.kernel.h" that defines the FerruleModule kMyOpKernels, and its code for the CPU.
function(ferrule_add_plugin name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;KERNELS")
  add_library(${name} MODULE ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE Ferrule::headers)
  if(NOT CMAKE_CROSSCOMPILING)
    # The process may have an older libstdc++ than the compiler's.
    target_link_libraries(${name} PRIVATE $<$<LINK_LANG_AND_ID:CXX,GNU>:Ferrule::libstdcxx>)
  endif()
  set_target_properties(${name} PROPERTIES C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden
                                           VISIBILITY_INLINES_HIDDEN ON)
  # A unique symbol would keep the library mapped for ever; a fused multiply-add would make devices disagree.
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-gnu-unique> -ffp-contract=off)
  set(exports ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/plugin.map)
  target_link_options(${name} PRIVATE LINKER:--no-undefined LINKER:--version-script=${exports})

  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name}_kernels)
  file(MAKE_DIRECTORY ${folder})
  target_include_directories(${name} SYSTEM PRIVATE ${folder})
  foreach(kernel IN LISTS arg_KERNELS)
    cmake_path(ABSOLUTE_PATH kernel)
    cmake_path(GET kernel FILENAME file)
    add_custom_command(
      OUTPUT ${folder}/${file}.h ${folder}/${file}.cpp
      COMMAND Ferrule::embed ${kernel} ${folder}
      DEPENDS ${kernel} Ferrule::embed $<TARGET_NAME_IF_EXISTS:ferrule_target>
      DEPFILE ${folder}/${file}.h.d
      VERBATIM)
    target_sources(${name} PRIVATE ${folder}/${file}.h ${folder}/${file}.cpp)
    set_source_files_properties(${folder}/${file}.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS
      "-O3;-fno-exceptions;-fno-rtti;-fno-strict-aliasing;-fno-math-errno;-fno-trapping-math;-w")
  endforeach()
endfunction()
