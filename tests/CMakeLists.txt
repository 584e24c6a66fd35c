find_package(GTest CONFIG REQUIRED)
find_package(OpenCLHeaders CONFIG REQUIRED)
find_library(OPENCL_LIBRARY OpenCL REQUIRED)

# The tests find these beside themselves, in ../lib/tests.
set(libraries ${PROJECT_BINARY_DIR}/lib/tests)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${libraries})
add_custom_target(ferrule_test_plugins)
add_dependencies(ferrule_test_plugins ferrule_plugins)

function(add_plain_plugin name)
  ferrule_add_plugin(${name} SOURCES plugins/plain.c KERNELS plugins/plain.kernel)
  set_target_properties(${name} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
  target_compile_options(${name} PRIVATE -pedantic)
  target_compile_definitions(${name} PRIVATE ${ARGN})
  add_dependencies(ferrule_test_plugins ${name})
endfunction()

add_plain_plugin(plain)
add_plain_plugin(plain_rebuilt BUILT_IN=100)
add_plain_plugin(plain_v2 BUILT_IN=200 OPERATOR_VERSION="2")
add_plain_plugin(plain_future LIBRARY_ABI=99)
ferrule_add_plugin(zoo SOURCES plugins/zoo.cpp KERNELS plugins/zoo.kernel)
ferrule_add_plugin(hosted SOURCES plugins/hosted.cpp)
target_compile_options(hosted PRIVATE -O0)
ferrule_add_plugin(planted SOURCES plugins/planted.cpp KERNELS plugins/planted.kernel)
add_dependencies(ferrule_test_plugins planted)
set(example ${PROJECT_SOURCE_DIR}/examples/transport)
target_include_directories(zoo PRIVATE ${example})
add_library(example_device MODULE ${example}/example_transport.cpp)
target_link_libraries(example_device PRIVATE Ferrule::runtime Threads::Threads)
add_dependencies(ferrule_test_plugins zoo example_device)

add_executable(ferrule_stress_test cpp/stress.cpp)
target_link_libraries(ferrule_stress_test PRIVATE Ferrule::runtime Threads::Threads)
add_dependencies(ferrule_stress_test plain zoo)

if(NOT FERRULE_BUILDER)
  return()
endif()

file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/plugins/*.kernel
     ${PROJECT_SOURCE_DIR}/examples/*.kernel plugins/*.kernel)
list(JOIN kernels ":" kernels)
add_library(fake_cuda SHARED plugins/fake_cuda.cpp)
set_target_properties(fake_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${libraries}/fake_cuda)
target_include_directories(fake_cuda SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
target_compile_definitions(fake_cuda PRIVATE FAKE_CUDA_SOURCES="${kernels}"
                                             FERRULE_INCLUDE_DIR="${PROJECT_SOURCE_DIR}/include")
target_link_libraries(fake_cuda PRIVATE OpenCL::Headers ${OPENCL_LIBRARY})

find_package(protobuf CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)
add_library(ferrule_test_support OBJECT cpp/allocations.cpp cpp/support.cpp)
target_compile_options(ferrule_test_support PUBLIC -O0)
target_link_libraries(ferrule_test_support PUBLIC Ferrule::builder GTest::gtest_main GTest::gmock ONNX::onnx
                                                  ONNX::onnx_proto protobuf::libprotobuf)
add_dependencies(ferrule_test_support ferrule_test_plugins fake_cuda)

# A host keeps its plugins until the process exits, and the other tests see them unloaded.
file(GLOB sources CONFIGURE_DEPENDS cpp/*_test.cpp)
list(FILTER sources EXCLUDE REGEX _host_test.cpp$)
add_executable(ferrule_test ${sources})
target_link_libraries(ferrule_test PRIVATE ferrule_test_support OpenCL::Headers)
target_include_directories(ferrule_test SYSTEM PRIVATE ${VULKAN_INCLUDE_DIR})
ferrule_compile_in_batches(ferrule_test)
add_executable(ferrule_host_test cpp/onnxruntime_host_test.cpp)
target_link_libraries(ferrule_host_test PRIVATE ferrule_test_support $<COMPILE_ONLY:ferrule_ort_adapter>)
add_dependencies(ferrule_host_test ferrule_custom_ops)

add_test(NAME all COMMAND ferrule_test)
add_test(NAME cuda_stand_in COMMAND ferrule_test --gtest_brief=1 --gtest_filter=*/cuda*:Paths.*)
add_test(NAME hosts COMMAND ferrule_host_test)
set_tests_properties(cuda_stand_in hosts PROPERTIES FAIL_REGULAR_EXPRESSION "there is no cuda"
                     ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${libraries}/fake_cuda)
add_subdirectory(fuzz)
