add_executable(ferrule_bench native.cpp)
set_target_properties(ferrule_bench PROPERTIES OUTPUT_NAME ferrule-bench)
target_link_libraries(ferrule_bench PRIVATE Ferrule::runtime)
add_dependencies(ferrule_bench ferrule_plugins)
