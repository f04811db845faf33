cmake_minimum_required(VERSION 3.20)
project(tenplug_ascend LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# The module only hands work to CANN, so a short build matters more than the optimiser.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS csrc/*.cpp)
Python_add_library(_native MODULE WITH_SOABI ${sources})
target_include_directories(_native PRIVATE csrc include)
target_compile_options(_native PRIVATE -Wall -Wextra)
target_link_libraries(_native PRIVATE pybind11::headers Threads::Threads ${CMAKE_DL_LIBS})

# The standard library's templates stay visible whatever the preset says.
set(exports ${CMAKE_CURRENT_BINARY_DIR}/exports)
file(CONFIGURE OUTPUT ${exports} CONTENT "{ global: PyInit__native; local: *; };\n")
target_link_options(_native PRIVATE LINKER:--version-script=${exports})
install(TARGETS _native LIBRARY DESTINATION tenplug_ascend)
