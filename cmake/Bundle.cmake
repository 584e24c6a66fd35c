# The last step of an installation, which makes it whole and relocatable.
#
# The libraries that it needs and the system lacks are copied into lib/ferrule/bundled. Each gets a private name, and so
# do the symbols of protobuf and libonnx: others of those in the process, even global ones, never meet ours.
# Package.cmake sets PATCHELF, CMAKE_NM, CMAKE_OBJDUMP, libstdcxx, symbol_map, conda_prefix and packages.

cmake_policy(VERSION 3.28...4.4)
cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_PREFIX NORMALIZE OUTPUT_VARIABLE prefix)
string(REGEX REPLACE "/$" "" prefix $ENV{DESTDIR}${prefix})
set(bundled ${prefix}/lib/ferrule/bundled)

function(patch)
  execute_process(COMMAND ${PATCHELF} ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

function(symbols_of result)
  execute_process(COMMAND ${CMAKE_NM} --dynamic --defined-only --just-symbols --without-symbol-versions ${ARGN}
                  OUTPUT_VARIABLE names COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[^\n]+" names "${names}")
  set(${result} ${names} PARENT_SCOPE)
endfunction()

# Ferrule's programs and libraries, among the files of a project that may have others.
set(own "")
foreach(path IN LISTS CMAKE_INSTALL_MANIFEST_FILES)
  cmake_path(ABSOLUTE_PATH path NORMALIZE)
  set(path $ENV{DESTDIR}${path})
  file(RELATIVE_PATH name ${prefix} ${path})
  if(name MATCHES "^(bin/ferrule(-embed)?|lib/libferrule[a-z_]*\\.so|lib/ferrule/.*\\.so|_[a-z]+\\.cpython.*)$")
    list(APPEND own ${path})
  endif()
endforeach()

file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${own} RESOLVED_DEPENDENCIES_VAR needed CONFLICTING_DEPENDENCIES_PREFIX twice
     PRE_EXCLUDE_REGEXES "^libferrule" "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+)\\.so"
     POST_EXCLUDE_REGEXES "^(/usr)?/lib")
foreach(name IN LISTS twice_FILENAMES)
  list(GET twice_${name} 0 first)
  list(APPEND needed ${first})
endforeach()

file(MAKE_DIRECTORY ${bundled})
set(copies "")
set(new_names "")
foreach(path IN LISTS needed)
  cmake_path(GET path FILENAME name)
  string(REGEX REPLACE "^lib" "libferrule-" private ${name})
  file(COPY_FILE ${path} ${bundled}/${private})
  file(CHMOD ${bundled}/${private} PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)
  patch(--set-soname ${private} ${bundled}/${private})
  list(APPEND copies ${bundled}/${private})
  list(APPEND new_names --replace-needed ${name} ${private})
  file(RELATIVE_PATH installed ${prefix} ${bundled}/${private})
  list(APPEND CMAKE_INSTALL_MANIFEST_FILES ${CMAKE_INSTALL_PREFIX}/${installed})
endforeach()

# These keep tables of the whole process, and share a symbol even between releases that do not agree on it.
set(renamed ${copies})
list(FILTER renamed INCLUDE REGEX "/libferrule-(absl|onnx|protobuf|utf8)[^/]*$")
if(renamed)
  symbols_of(symbols ${renamed})
  symbols_of(standard ${libstdcxx})
  list(REMOVE_DUPLICATES symbols)
  list(REMOVE_ITEM symbols ${standard} _init _fini)
  list(FILTER symbols EXCLUDE REGEX "[:.]")
  list(TRANSFORM symbols REPLACE ".+" "\\0 ferrule_bundled_\\0\n")
  file(WRITE ${symbol_map} ${symbols})
  patch(--rename-dynamic-symbols ${symbol_map} ${own} ${copies})
endif()

# Else a library that is loaded later, and needs its own ONNX Runtime, would be given this one.
patch(--set-soname libferrule-onnxruntime.so.1 ${prefix}/lib/ferrule/libonnxruntime.so.1)

# The compiler adds its own folders to each search path. Of what was there, only the way to NVRTC's wheel stays.
foreach(path IN LISTS own copies)
  execute_process(COMMAND ${PATCHELF} --print-rpath ${path} OUTPUT_VARIABLE folders COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "\\$ORIGIN/[^:\n]*nvidia[^:\n]*" folders "${folders}")
  cmake_path(GET path PARENT_PATH here)
  foreach(folder ${prefix}/lib ${bundled})
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${here})
    list(APPEND folders $ORIGIN/${folder})
  endforeach()
  list(JOIN folders ":" folders)
  # An RPATH, unlike a RUNPATH, leaves the program's own in force, through which conda's Python gives its libstdc++.
  patch(--force-rpath --set-rpath ${folders} ${new_names} ${path})
endforeach()

# conda keeps each package's licences in its cache.
list(JOIN packages "|" packages)
file(GLOB records ${conda_prefix}/conda-meta/*.json)
list(FILTER records INCLUDE REGEX "/(${packages})-[0-9][^/]*$")
if(copies AND NOT records)
  message(WARNING "The libraries in ${bundled} are not conda's: add their licences before you pass them on.")
endif()
foreach(record IN LISTS records)
  cmake_path(GET record STEM LAST_ONLY package)
  file(READ ${record} text)
  string(JSON cache GET "${text}" link source)
  if(EXISTS ${cache}/info/licenses)
    file(INSTALL ${cache}/info/licenses/ DESTINATION ${CMAKE_INSTALL_PREFIX}/share/ferrule/licenses/${package}
         MESSAGE_NEVER)
  else()
    message(WARNING "conda's cache has lost ${package}: add its licence before you pass this installation on.")
  endif()
endforeach()
