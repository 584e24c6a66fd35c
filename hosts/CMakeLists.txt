# The names of ONNX's operators, which ONNX Runtime has schemas for and the library may only replace.
find_file(ONNX_OPERATOR_SETS onnx/defs/operator_sets.h REQUIRED)
set(declaration "^class [A-Z_ ]+\\(Onnx, ([0-9]+), ([A-Za-z0-9]+)\\)")
file(READ ${ONNX_OPERATOR_SETS} operators)
string(REGEX MATCHALL "class [A-Z_ ]+\\(Onnx, [0-9]+, [A-Za-z0-9]+\\)" operators "${operators}")
list(TRANSFORM operators REPLACE ${declaration} "{\\1, \"\\2\"},\n")
list(JOIN operators "" operators)
file(CONFIGURE OUTPUT generated/onnx_operators.inc CONTENT "@operators@" @ONLY)

add_library(ferrule_custom_ops MODULE onnxruntime/attributes.cpp onnxruntime/kernels.cpp onnxruntime/library.cpp
                                      onnxruntime/shapes.cpp)
target_include_directories(ferrule_custom_ops SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_link_libraries(ferrule_custom_ops PRIVATE Ferrule::runtime ferrule_ort_adapter)
# ONNX Runtime closes a library with the options that named it, which sessions outlive.
target_link_options(ferrule_custom_ops PRIVATE LINKER:-z,nodelete)
add_dependencies(ferrule_custom_ops ferrule_plugins)

add_library(ferrule_custom_ops_preset MODULE onnxruntime/preset.cpp)
target_link_libraries(ferrule_custom_ops_preset PRIVATE $<COMPILE_ONLY:ferrule_ort_adapter> ${CMAKE_DL_LIBS})
set_target_properties(ferrule_custom_ops_preset PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/ferrule)

ferrule_export_only(${module_exports} ferrule_custom_ops ferrule_custom_ops_preset)
install(TARGETS ferrule_custom_ops LIBRARY DESTINATION lib)
install(TARGETS ferrule_custom_ops_preset LIBRARY DESTINATION lib/ferrule)
