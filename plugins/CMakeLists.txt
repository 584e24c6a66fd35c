find_package(Boost CONFIG REQUIRED COMPONENTS context)
find_package(hwy CONFIG REQUIRED)
find_package(OpenCLHeaders CONFIG REQUIRED)
find_path(CUDA_INCLUDE_DIR cuda.h PATH_SUFFIXES targets/x86_64-linux/include targets/sbsa-linux/include REQUIRED)
find_path(VULKAN_INCLUDE_DIR vulkan/vulkan_core.h REQUIRED)
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_c_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)

# Whatever loads libferrule.so needs these too.
add_custom_target(ferrule_plugins)

function(ferrule_bundle target folder)
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/ferrule/${folder})
  install(TARGETS ${target} LIBRARY DESTINATION lib/ferrule/${folder})
  add_dependencies(ferrule_plugins ${target})
endfunction()

foreach(scheme cpu shm opencl cuda vulkan)
  file(GLOB sources CONFIGURE_DEPENDS transports/${scheme}/*.cpp)
  add_library(ferrule_${scheme} MODULE ${sources})
  target_link_libraries(ferrule_${scheme} PRIVATE Ferrule::runtime)
  ferrule_bundle(ferrule_${scheme} transports)
  ferrule_compile_in_batches(ferrule_${scheme})
  ferrule_export_only(${module_exports} ferrule_${scheme})
endforeach()
target_link_libraries(ferrule_cpu PRIVATE $<COMPILE_ONLY:hwy::hwy> Boost::context Threads::Threads)
target_link_libraries(ferrule_opencl PRIVATE OpenCL::Headers)
target_include_directories(ferrule_cuda SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
target_include_directories(ferrule_vulkan SYSTEM PRIVATE ${VULKAN_INCLUDE_DIR})
add_dependencies(ferrule_embed ferrule_cpu ferrule_shm ferrule_opencl ferrule_cuda ferrule_vulkan)

file(GLOB sources CONFIGURE_DEPENDS ops/*.cpp ops/*/*.cpp)
file(GLOB kernels CONFIGURE_DEPENDS ops/*/*.kernel)
ferrule_add_plugin(ferrule_ops SOURCES ${sources} KERNELS ${kernels})
target_include_directories(ferrule_ops PRIVATE ops dense)
target_link_libraries(ferrule_ops PRIVATE hwy::hwy hwy::hwy_contrib)
# These targets add no instruction that the operators use to the one below them, or have vectors of no fixed size.
set(needless_targets HWY_SSSE3|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2|HWY_ALL_SVE|HWY_RVV)
target_compile_definitions(ferrule_ops PRIVATE "HWY_DISABLED_TARGETS=(${needless_targets})")
ferrule_bundle(ferrule_ops plugins)

file(GLOB sources CONFIGURE_DEPENDS dense/cpu/*.cpp)
add_library(ferrule_dense_cpu STATIC ${sources})
target_include_directories(ferrule_dense_cpu PUBLIC dense)
target_link_libraries(ferrule_dense_cpu PUBLIC Ferrule::headers hwy::hwy)
# The compiler vectorizes the loops of these.
set_source_files_properties(dense/cpu/moves.cpp dense/cpu/typed.cpp PROPERTIES
                            COMPILE_OPTIONS "-fopenmp-simd;-fno-trapping-math" SKIP_PRECOMPILE_HEADERS ON)
target_compile_definitions(ferrule_dense_cpu PUBLIC "HWY_DISABLED_TARGETS=(${needless_targets}|HWY_SSE4|HWY_NEON_BF16)")

file(GLOB sources CONFIGURE_DEPENDS dense/*.cpp dense/*/*.cpp)
list(FILTER sources EXCLUDE REGEX /dense/cpu/)
file(GLOB kernels CONFIGURE_DEPENDS dense/*/*.kernel)
ferrule_add_plugin(ferrule_dense SOURCES ${sources} KERNELS ${kernels})
set_target_properties(ferrule_dense PROPERTIES OUTPUT_NAME ferrule_portable)  # As their domain is called.
target_link_libraries(ferrule_dense PRIVATE ferrule_dense_cpu)
# The definitions make one batch; each module of kernels is compiled alone.
ferrule_compile_in_batches(ferrule_dense)
set_target_properties(ferrule_dense PROPERTIES UNITY_BUILD_MODE GROUP)
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP definitions)
ferrule_bundle(ferrule_dense plugins)

add_library(ferrule_ort_adapter STATIC delegates/onnxruntime/adapter/custom_op.cpp)
target_include_directories(ferrule_ort_adapter PUBLIC delegates/onnxruntime/adapter)
target_include_directories(ferrule_ort_adapter SYSTEM PUBLIC ${ONNXRUNTIME_INCLUDE_DIR})
target_link_libraries(ferrule_ort_adapter PUBLIC Ferrule::headers)

file(GLOB sources CONFIGURE_DEPENDS delegates/onnxruntime/*.cpp)
ferrule_add_plugin(ferrule_onnxruntime SOURCES ${sources})
target_link_libraries(ferrule_onnxruntime PRIVATE ferrule_ort_adapter ${CMAKE_DL_LIBS})
target_link_options(ferrule_onnxruntime PRIVATE LINKER:-z,nodelete)
ferrule_bundle(ferrule_onnxruntime plugins)

if(FERRULE_BUILDER)
  find_package(protobuf CONFIG REQUIRED)
  find_package(ONNX CONFIG REQUIRED)
  add_library(ferrule_messages MODULE delegates/onnxruntime/messages/messages.cpp)
  ferrule_export_only(${module_exports} ferrule_messages)
  target_include_directories(ferrule_messages PRIVATE delegates/onnxruntime)
  target_link_libraries(ferrule_messages PRIVATE ferrule_ort_adapter ONNX::onnx_proto protobuf::libprotobuf)
  ferrule_bundle(ferrule_messages "")
endif()
ferrule_compile_in_batches(ferrule_onnxruntime)

# The packaged ONNX Runtime is the library in Microsoft's Python package.
find_path(ONNXRUNTIME_PACKAGE capi/onnxruntime_validation.py PATH_SUFFIXES lib/python3.12/site-packages/onnxruntime
          DOC "The folder of the Python package onnxruntime" REQUIRED)
file(GLOB onnxruntime CONFIGURE_DEPENDS ${ONNXRUNTIME_PACKAGE}/capi/libonnxruntime.so.1.*)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lib/ferrule)
file(CREATE_LINK ${onnxruntime} ${PROJECT_BINARY_DIR}/lib/ferrule/libonnxruntime.so.1 SYMBOLIC)
install(PROGRAMS ${onnxruntime} DESTINATION lib/ferrule RENAME libonnxruntime.so.1)
install(FILES ${ONNXRUNTIME_PACKAGE}/LICENSE ${ONNXRUNTIME_PACKAGE}/ThirdPartyNotices.txt
        DESTINATION share/ferrule/licenses/onnxruntime)
