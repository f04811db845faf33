// Lets NVIDIA's own cuDNN plan for a GPU that is only described to it, as its deviceless mode
// allows. The plugin is handed this library as cuDNN and as the CUDA runtime. Under the soname
// libcuda.so.1, it is also the driver into which cuDNN loads the kernels that it compiles.
//
// It is also linked against cuBLASLt, which checks descriptors but has no heuristics without a GPU.
#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <cudnn_graph.h>
#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <iterator>

#define REAL(name) reinterpret_cast<decltype(&name)>(dlsym(cudnn, #name))

namespace {

void* cudnn;
cudnnBackendDescriptor_t device;
int architecture;
bool builds;
cudnnBackendDescriptor_t newest_plan;
bool tensor_cores;  // Whether the newest plan's engine uses them.

bool uses_tensor_cores(cudnnBackendDescriptor_t configuration) {
  cudnnBackendDescriptor_t engine;
  cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
  int64_t count = 0;
  REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine);
  const auto get = REAL(cudnnBackendGetAttribute);
  get(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count,
      &engine);
  get(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, std::size(notes), &count,
      notes);
  REAL(cudnnBackendDestroyDescriptor)(engine);
  return std::count(notes, notes + count, CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
}

}  // namespace

extern "C" int on_tensor_cores() { return tensor_cores; }

// Without `build`, a plan ends at the choice of its engine, which saves a second of compiling.
extern "C" int describe(void* library, const char* json, int capability, bool build) {
  cudnn = library;
  architecture = capability;
  builds = build;
  return REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &device) ||
         REAL(cudnnBackendSetAttribute)(device, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                        CUDNN_TYPE_CHAR, std::strlen(json), json) ||
         REAL(cudnnBackendFinalize)(device);
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = reinterpret_cast<cudnnHandle_t>(&device);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind,
                                           cudnnBackendDescriptor_t* made) {
  const cudnnStatus_t status = REAL(cudnnBackendCreateDescriptor)(kind, made);
  if (!builds && kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) newest_plan = *made;
  if (status || (kind != CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)) return status;
  return cudnnBackendSetAttribute(*made, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP,
                                  CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &device);
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  if (descriptor == newest_plan) newest_plan = nullptr;
  return REAL(cudnnBackendDestroyDescriptor)(descriptor);
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t length,
                                       const void* items) {
  if (type == CUDNN_TYPE_HANDLE) return CUDNN_STATUS_SUCCESS;
  if (name == CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG) {
    tensor_cores = uses_tensor_cores(*static_cast<const cudnnBackendDescriptor_t*>(items));
  }
  const cudnnStatus_t status =
      REAL(cudnnBackendSetAttribute)(descriptor, name, type, length, items);
  if (status || name != CUDNN_ATTR_ENGINE_OPERATION_GRAPH) return status;
  return cudnnBackendSetAttribute(descriptor, CUDNN_ATTR_ENGINE_DEVICEPROP,
                                  CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &device);
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t const descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room,
                                       int64_t* length, void* items) {
  if (descriptor == newest_plan && name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
    *static_cast<int64_t*>(items) = 0;
    return CUDNN_STATUS_SUCCESS;
  }
  return REAL(cudnnBackendGetAttribute)(descriptor, name, type, room, length, items);
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  return descriptor == newest_plan ? CUDNN_STATUS_SUCCESS : REAL(cudnnBackendFinalize)(descriptor);
}

size_t cudnnGetVersion() { return REAL(cudnnGetVersion)(); }
const char* cudnnGetErrorString(cudnnStatus_t status) { return REAL(cudnnGetErrorString)(status); }
void cudnnGetLastErrorString(char* text, size_t size) { REAL(cudnnGetLastErrorString)(text, size); }

// Nothing can run.
cudnnStatus_t cudnnSetStream(cudnnHandle_t, cudaStream_t) { return CUDNN_STATUS_NOT_INITIALIZED; }
cudnnStatus_t cudnnGetStream(cudnnHandle_t, cudaStream_t*) { return CUDNN_STATUS_NOT_INITIALIZED; }
cudnnStatus_t cudnnBackendExecute(cudnnHandle_t, cudnnBackendDescriptor_t,
                                  cudnnBackendDescriptor_t) {
  return CUDNN_STATUS_NOT_INITIALIZED;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t*) { return CUBLAS_STATUS_SUCCESS; }

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int,
                                              cublasLtMatmulHeuristicResult_t[], int*) {
  return CUBLAS_STATUS_NOT_SUPPORTED;
}

cudaError_t cudaGetDevice(int* index) {
  *index = 0;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = {};
  properties->major = architecture / 10;
  properties->minor = architecture % 10;
  return cudaSuccess;
}

const char* cudaGetErrorString(cudaError_t) { return "no error"; }

// cuDNN looks up all of these before it compiles, and gives up if one is missing.
extern "C" {
// clang-format off
#define SUCCEEDS(name) int name() { return 0; }
#define GIVES(name, Type, value) int name(Type* result) { *result = value; return 0; }
GIVES(cuDeviceGetCount, int, 1)
GIVES(cuLibraryLoadData, void*, &device) GIVES(cuLibraryGetKernel, void*, &device)
SUCCEEDS(cuCtxGetCurrent) SUCCEEDS(cuCtxGetLimit) SUCCEEDS(cuCtxPopCurrent)
SUCCEEDS(cuCtxPushCurrent) SUCCEEDS(cuDeviceGet) SUCCEEDS(cuDriverGetVersion)
SUCCEEDS(cuGetErrorName) SUCCEEDS(cuGetErrorString) SUCCEEDS(cuKernelGetAttribute)
SUCCEEDS(cuKernelSetAttribute) SUCCEEDS(cuLaunchCooperativeKernel) SUCCEEDS(cuLaunchKernel)
SUCCEEDS(cuLaunchKernelEx) SUCCEEDS(cuLibraryLoadFromFile) SUCCEEDS(cuLibraryUnload)
SUCCEEDS(cuLinkAddData) SUCCEEDS(cuLinkComplete) SUCCEEDS(cuLinkCreate) SUCCEEDS(cuLinkDestroy)
SUCCEEDS(cuOccupancyMaxPotentialClusterSize) SUCCEEDS(cuStreamGetCtx)
// clang-format on
}
