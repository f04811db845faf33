// As much of the CUDA runtime as cuDNN's frontend calls.
#include <cuda_runtime_api.h>

#include "standin.h"

// The runtime adopts whichever context is current.
cudaError_t cudaGetDevice(int* device) {
  return standin::current_device(device) == CUDA_SUCCESS ? cudaSuccess
                                                         : cudaErrorDeviceUninitialized;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {};
  const bool known = !cuDeviceGetAttribute(&properties->major,
                                           CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device) &&
                     !cuDeviceGetAttribute(&properties->minor,
                                           CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
  return known ? cudaSuccess : cudaErrorInvalidDevice;
}

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaSuccess ? "no error" : "no such device or context";
}
