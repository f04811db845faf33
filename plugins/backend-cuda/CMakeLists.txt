cmake_minimum_required(VERSION 3.20)
project(tenplug_cuda LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

# NVIDIA's wheels put their headers beside the Python packages.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import sys; print(*filter(None, sys.path), sep=';', end='')"
  OUTPUT_VARIABLE python_path COMMAND_ERROR_IS_FATAL ANY)

# Sets `variable` to the folder that holds `header`: `folder` in a wheel, or else a system's.
function(find_nvidia_header variable header folder)
  find_path(${variable} ${header} HINTS ${python_path} ENV CUDA_HOME
    PATHS /usr/local/cuda PATH_SUFFIXES ${folder} include REQUIRED)
endfunction()

find_nvidia_header(CUDA_INCLUDE cuda.h nvidia/cu13/include)

file(GLOB sources CONFIGURE_DEPENDS csrc/runtime/*.cpp csrc/python/*.cpp)
Python_add_library(_native MODULE WITH_SOABI ${sources})
target_include_directories(_native PRIVATE csrc include)
target_include_directories(_native SYSTEM PRIVATE ${CUDA_INCLUDE})
target_compile_options(_native PRIVATE -Wall -Wextra)
target_link_libraries(_native PRIVATE pybind11::headers Threads::Threads ${CMAKE_DL_LIBS})
# Most of the time goes into pybind11's headers, so these are compiled as one file.
set_target_properties(_native PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_source_files_properties(${sources} csrc/libraries/bindings.cpp PROPERTIES UNITY_GROUP plugin)
include(csrc/libraries/libraries.cmake)

# The standard library's templates stay visible whatever the preset says.
set(exports ${CMAKE_CURRENT_BINARY_DIR}/exports)
file(CONFIGURE OUTPUT ${exports} CONTENT "{ global: PyInit__native; local: *; };\n")
target_link_options(_native PRIVATE LINKER:--version-script=${exports})
install(TARGETS _native LIBRARY DESTINATION tenplug_cuda)
