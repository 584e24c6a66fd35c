ferrule_add_plugin(scale SOURCES scale/scale.cpp KERNELS scale/scale.kernel)
ferrule_add_plugin(spots SOURCES spots/peaks.cpp KERNELS spots/peaks.kernel)

add_executable(ultraface ultraface/ultraface.cpp)
target_link_libraries(ultraface PRIVATE Ferrule::builder Ferrule::io)

# A transport, unlike an operator, links the runtime.
add_library(example_transport MODULE transport/example_transport.cpp)
target_link_libraries(example_transport PRIVATE Ferrule::runtime Threads::Threads)
ferrule_add_plugin(norms SOURCES rms_norm/rms_norm.cpp KERNELS rms_norm/rms_norm.kernel)
