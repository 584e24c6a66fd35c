find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

set(host ${PROJECT_SOURCE_DIR}/hosts/pytorch)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS NOMINSIZE NB_DOMAIN ferrule src/core.cpp src/arrays.cpp src/ctrl_c.cpp
                    src/exchange.cpp src/in_flight.cpp src/numpy_arrays.cpp src/operator.cpp src/registry.cpp
                    src/tensor.cpp src/text.cpp src/torch_tensors.cpp src/transport.cpp)
target_include_directories(_core PRIVATE ${host})
target_compile_definitions(_core PRIVATE FERRULE_VERSION="${PROJECT_VERSION}")
target_link_libraries(_core PRIVATE Ferrule::runtime)
target_include_directories(_core SYSTEM PRIVATE ${Python_NumPy_INCLUDE_DIRS})
nanobind_add_module(_builder NB_SUPPRESS_WARNINGS NB_DOMAIN ferrule src/builder.cpp src/define.cpp src/target.cpp src/text.cpp)
target_link_libraries(_builder PRIVATE Ferrule::builder Ferrule::io)
nanobind_add_module(_hosts NB_SUPPRESS_WARNINGS NOMINSIZE NB_DOMAIN ferrule src/hosts.cpp ${host}/kernel.cpp
                    ${host}/registration.cpp ${host}/shim.cpp)
target_include_directories(_hosts PRIVATE ${host})
target_link_libraries(_hosts PRIVATE Ferrule::runtime)

ferrule_compile_in_batches(_core _builder _hosts)
ferrule_export_only(${module_exports} _core _builder _hosts)

# build/python holds an importable package whose sources are links to these.
set(package ${CMAKE_CURRENT_BINARY_DIR}/ferrule)
set_target_properties(_core _builder _hosts PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS ferrule/*.py ferrule/*.pyi ferrule/py.typed)
foreach(source IN LISTS sources ITEMS ${PROJECT_BINARY_DIR}/bin ${PROJECT_SOURCE_DIR}/include)
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()

add_custom_target(ferrule_python)
add_dependencies(ferrule_python _core _builder ferrule_plugins)
add_custom_target(ferrule_hosts)
add_dependencies(ferrule_hosts ferrule_python _hosts ferrule_custom_ops ferrule_custom_ops_preset)
if(SKBUILD)
  install(TARGETS _core _builder _hosts LIBRARY DESTINATION .)
endif()
