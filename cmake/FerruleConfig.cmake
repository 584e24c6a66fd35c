# find_package(Ferrule) gives Ferrule::headers, runtime, target, builder, io and cli, and ferrule_add_plugin.
include(${CMAKE_CURRENT_LIST_DIR}/FerruleTargets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/FerrulePlugin.cmake)
