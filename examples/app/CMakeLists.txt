# A project of its own, which uses Ferrule from an installation or, with -DFERRULE_SOURCE=FOLDER, from its sources.
cmake_minimum_required(VERSION 3.25)
project(app LANGUAGES CXX)

if(FERRULE_SOURCE)
  add_subdirectory(${FERRULE_SOURCE} ferrule)
else()
  find_package(Ferrule 0.1 CONFIG REQUIRED)
endif()

add_executable(app app.cpp)
target_link_libraries(app PRIVATE Ferrule::builder)

ferrule_add_plugin(scale SOURCES ../scale/scale.cpp KERNELS ../scale/scale.kernel)

add_library(example_transport MODULE ../transport/example_transport.cpp)
target_link_libraries(example_transport PRIVATE Ferrule::runtime)
