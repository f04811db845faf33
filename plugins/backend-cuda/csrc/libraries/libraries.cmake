find_nvidia_header(CUDA_CRT_INCLUDE crt/host_defines.h nvidia/cu13/include)
find_nvidia_header(CCCL_INCLUDE nv/target nvidia/cu13/include)
find_nvidia_header(CUBLAS_INCLUDE cublasLt.h nvidia/cu13/include)

target_sources(_native PRIVATE csrc/libraries/bindings.cpp csrc/libraries/cublas.cpp)
target_include_directories(_native SYSTEM PRIVATE ${CUDA_CRT_INCLUDE} ${CCCL_INCLUDE} ${CUBLAS_INCLUDE})
