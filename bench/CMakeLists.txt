add_executable(ferrule_bench native.cpp)
set_target_properties(ferrule_bench PROPERTIES OUTPUT_NAME ferrule-bench)
target_link_libraries(ferrule_bench PRIVATE Ferrule::runtime)
target_include_directories(ferrule_bench SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
add_dependencies(ferrule_bench ferrule_plugins)

ferrule_add_plugin(floor SOURCES floor.cpp)
add_dependencies(ferrule_bench floor)

add_executable(ferrule_bench_registry func_registry.cpp)
set_target_properties(ferrule_bench_registry PROPERTIES OUTPUT_NAME ferrule-bench-registry)
target_link_libraries(ferrule_bench_registry PRIVATE Ferrule::headers)
add_dependencies(ferrule_bench ferrule_bench_registry)
