# Every build compiles the targets, and the one with AddressSanitizer links them. tests/python/test_fuzz.py runs them.
add_library(ferrule_fuzz_targets OBJECT engine.cpp expressions.cpp main.cpp texts.cpp)
target_compile_options(ferrule_fuzz_targets PRIVATE -O0)
target_link_libraries(ferrule_fuzz_targets PUBLIC Ferrule::builder Ferrule::io ${XXHASH_LIBRARY})
ferrule_compile_in_batches(ferrule_fuzz_targets)

if(FERRULE_SANITIZE MATCHES address)
  # What -fsanitize=fuzzer-no-link does, in a form that the precompiled header allows.
  foreach(library ferrule_runtime ferrule_target ferrule_io)
    target_compile_options(${library} PRIVATE -fsanitize-coverage=inline-8bit-counters,pc-table,trace-cmp)
  endforeach()
  add_executable(ferrule_fuzzer ../cpp/allocations.cpp)
  target_link_libraries(ferrule_fuzzer PRIVATE ferrule_fuzz_targets)
  target_link_options(ferrule_fuzzer PRIVATE -fsanitize=fuzzer)
  add_dependencies(ferrule_fuzzer ferrule_test_plugins)
endif()
