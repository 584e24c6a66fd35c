# The toolchain of the presets `asan` and `tsan`: Clang, which has libFuzzer, over the libraries of the GCC on the path.
# FERRULE_SANITIZE is what -fsanitize takes.
set(CMAKE_C_COMPILER clang-22)
set(CMAKE_CXX_COMPILER clang++-22)
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES FERRULE_SANITIZE)

macro(ask answer)
  execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE ${answer} OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endmacro()
ask(gcc_folder gcc -print-file-name=)
ask(sysroot gcc -print-sysroot)
ask(linker gcc -print-prog-name=ld)
ask(resources clang-22 -print-resource-dir)
cmake_path(SET prefix NORMALIZE $ENV{CMAKE_PREFIX_PATH})

# Compiling is most of these builds' time, so Highway's code is for this processor alone.
set(CMAKE_C_FLAGS_INIT "--gcc-install-dir=${gcc_folder} --sysroot=${sysroot} -idirafter ${prefix}/include -w \
-fsanitize=${FERRULE_SANITIZE} -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS -march=native -DHWY_COMPILE_ONLY_STATIC \
-Xclang -fno-pch-timestamp")
set(CMAKE_CXX_FLAGS_INIT ${CMAKE_C_FLAGS_INIT})
# A plugin library may leave no symbol undefined, so the sanitizer's own is a shared library.
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "--ld-path=${linker} -shared-libsan -L${prefix}/lib \
-Wl,-rpath-link,${prefix}/lib -Wl,-rpath,${prefix}/lib -Wl,-rpath,${resources}/lib/linux")
endforeach()
