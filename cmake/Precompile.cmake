# Without optimization, most of a build's time goes to reading the same headers again. This reads them once for all of
# the libraries, which Clang allows although their flags differ. Only the sanitized builds do it, so that the release
# build still finds a missing #include.
function(precompile_for folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  get_directory_property(folders DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    get_target_property(standard ${target} C_STANDARD)
    if(type MATCHES "^(SHARED|MODULE|OBJECT|STATIC)_LIBRARY$" AND NOT standard AND NOT target MATCHES "libstdcxx|precompiled")
      target_precompile_headers(${target} REUSE_FROM ferrule_precompiled)
    endif()
  endforeach()
  foreach(inner IN LISTS folders)
    precompile_for(${inner})
  endforeach()
endfunction()

file(CONFIGURE OUTPUT precompiled.cpp CONTENT "")
file(CONFIGURE OUTPUT precompiled.c CONTENT "")
add_library(ferrule_precompiled OBJECT ${PROJECT_BINARY_DIR}/precompiled.c ${PROJECT_BINARY_DIR}/precompiled.cpp)
target_link_libraries(ferrule_precompiled PRIVATE fmt::fmt)
set(headers algorithm array atomic chrono cmath deque filesystem functional map memory mutex numeric optional random
            ranges set span string thread unordered_map variant vector fmt/format.h fmt/ranges.h)
list(TRANSFORM headers REPLACE ".+" "$<$<COMPILE_LANGUAGE:CXX>:<\\0$<ANGLE-R>>")
target_precompile_headers(ferrule_precompiled PRIVATE <stddef.h> ${headers})
precompile_for(${PROJECT_SOURCE_DIR})
