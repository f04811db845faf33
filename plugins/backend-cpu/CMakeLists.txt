cmake_minimum_required(VERSION 3.20)
project(tenplug_cpu LANGUAGES CXX)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(all_isas baseline avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(all_isas baseline neon)
else()
  set(all_isas baseline)
endif()
set(TENPLUG_ISAS "${all_isas}" CACHE STRING "The instruction sets to build kernels for")
set(TENPLUG_SANITIZE "" CACHE STRING "Passed to -fsanitize=, such as address,undefined or thread")

# What each needs of the processor is in src/tenplug_cpu/_isa.py.
set(flags_baseline "")
set(flags_avx2 -mavx2 -mfma -mf16c)
set(flags_avx512 -mavx2 -mfma -mavx512f -mavx512bw -mavx512dq -mavx512vl)
# GCC's first scheduling pass makes the micro-kernel spill.
set(flags_neon -DTENPLUG_NEON $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

include_directories(csrc include)
# Nobody reads errno or the floating-point flags, and neither option changes a result.
add_compile_options(-Wall -Wextra -Wno-psabi -fno-math-errno -fno-trapping-math)
# So that the linker can drop what nothing calls.
add_compile_options(-ffunction-sections -fdata-sections)

if(TENPLUG_SANITIZE)
  add_compile_options(-fsanitize=${TENPLUG_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${TENPLUG_SANITIZE})
  if(TENPLUG_SANITIZE MATCHES "address")
    add_compile_definitions(TENPLUG_ADDRESS_SANITIZER)
  endif()
endif()

# All that does not depend on the instruction set is compiled once.
file(GLOB portable_sources CONFIGURE_DEPENDS csrc/layout/*.cpp csrc/ops/*.cpp csrc/runtime/*.cpp)
add_library(portable OBJECT
  ${portable_sources} csrc/python/hal.cpp csrc/python/kernels.cpp csrc/python/module.cpp)
target_link_libraries(portable PRIVATE pybind11::headers Python::Module)
# Each module holds a copy of all this, so what runs only while a kernel is prepared is kept small.
set_source_files_properties(
  csrc/python/kernels.cpp csrc/python/module.cpp csrc/layout/layout.cpp csrc/layout/reach.cpp
  csrc/ops/convolution.cpp csrc/ops/convolution_operands.cpp csrc/ops/direct_convolution.cpp
  csrc/ops/multiplication.cpp csrc/ops/staging.cpp PROPERTIES COMPILE_OPTIONS -Os)
set_source_files_properties(csrc/python/hal.cpp csrc/layout/nest.cpp csrc/ops/chain.cpp
  csrc/ops/elementwise.cpp csrc/runtime/memory.cpp PROPERTIES COMPILE_OPTIONS -O2)
# These have a loop for each dtype. They need the vectoriser of -O3, but not its unrolling.
set_source_files_properties(csrc/ops/indexing.cpp csrc/ops/lines.cpp csrc/simd/reducers.cpp
  PROPERTIES COMPILE_OPTIONS
  "-O2;-ftree-vectorize;$<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic>")

function(add_extension name)
  Python_add_library(${name} MODULE WITH_SOABI ${ARGN})
  # The standard library's templates stay visible whatever the preset says.
  if(APPLE)
    target_link_options(${name} PRIVATE LINKER:-exported_symbol,_PyInit_${name},-dead_strip)
  else()
    set(exports ${CMAKE_CURRENT_BINARY_DIR}/${name}.exports)
    file(CONFIGURE OUTPUT ${exports} CONTENT "{ global: PyInit_${name}; local: *; };\n")
    target_link_options(${name} PRIVATE LINKER:--version-script=${exports},--gc-sections)
  endif()
  install(TARGETS ${name} LIBRARY DESTINATION tenplug_cpu)
endfunction()

# Each instruction set is a whole module. Within one library the linker would keep a single copy of
# each inline function, and could hand baseline code the AVX-512 one.
file(GLOB simd_sources CONFIGURE_DEPENDS csrc/simd/*.cpp)
# Through a table, Zen 3 mispredicts so many of its jumps that a chain takes twice as long. And each
# op of a chain must round as it does alone.
set_source_files_properties(csrc/simd/accumulator.cpp PROPERTIES COMPILE_OPTIONS
  "-fno-jump-tables;-ffp-contract=off")
# Their hot loops are unrolled by hand, so -O3 would only make the rest larger.
set_source_files_properties(csrc/simd/depthwise.cpp csrc/simd/winograd.cpp
  csrc/simd/winograd_gradient.cpp csrc/simd/winograd_tiles.cpp PROPERTIES COMPILE_OPTIONS -O2)
# These unroll what matters themselves. More would add half to their size, and no speed.
set_source_files_properties(csrc/simd/gemm.cpp csrc/simd/attention.cpp PROPERTIES
  COMPILE_OPTIONS -O2)
foreach(isa IN LISTS TENPLUG_ISAS)
  if(NOT isa IN_LIST all_isas)
    message(FATAL_ERROR "TENPLUG_ISAS: ${isa} is not one of ${all_isas}.")
  endif()
  add_extension(_native_${isa} ${simd_sources} csrc/python/entry.cpp $<TARGET_OBJECTS:portable>)
  target_compile_definitions(_native_${isa} PRIVATE TENPLUG_ENTRY=PyInit__native_${isa})
  target_compile_options(_native_${isa} PRIVATE ${flags_${isa}} -ffp-contract=fast
    # Some elementwise loops, such as integer division, have no vector form.
    $<$<CXX_COMPILER_ID:Clang,AppleClang>:-Wno-pass-failed>
    # A second, narrower loop for each tail would nearly double the build.
    $<$<CXX_COMPILER_ID:GNU>:--param=vect-epilogues-nomask=0>)
  target_link_libraries(_native_${isa} PRIVATE Threads::Threads)
endforeach()

add_extension(_processor csrc/python/processor.cpp)
list(JOIN TENPLUG_ISAS " " builds)
target_compile_definitions(_processor PRIVATE TENPLUG_BUILDS="${builds}")
