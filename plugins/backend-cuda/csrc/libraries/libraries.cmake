find_nvidia_header(CUDA_CRT_INCLUDE crt/host_defines.h nvidia/cu13/include)
find_nvidia_header(CCCL_INCLUDE nv/target nvidia/cu13/include)
find_nvidia_header(CUBLAS_INCLUDE cublasLt.h nvidia/cu13/include)
find_nvidia_header(CUDNN_INCLUDE cudnn.h nvidia/cudnn/include)
find_nvidia_header(CUDNN_FRONTEND_INCLUDE cudnn_frontend.h include)

target_sources(_native PRIVATE
  csrc/libraries/bindings.cpp csrc/libraries/cublas.cpp csrc/libraries/cudnn_plans.cpp)
target_include_directories(_native SYSTEM PRIVATE
  ${CUDA_CRT_INCLUDE} ${CCCL_INCLUDE} ${CUBLAS_INCLUDE} ${CUDNN_INCLUDE} ${CUDNN_FRONTEND_INCLUDE})

# cuDNN's frontend is half of the build, and next to none of it runs at a launch.
set_source_files_properties(csrc/libraries/cudnn_plans.cpp PROPERTIES COMPILE_OPTIONS -O1)
