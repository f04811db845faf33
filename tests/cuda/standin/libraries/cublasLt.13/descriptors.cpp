// cuBLASLt's handles, descriptors and names.
#include "descriptors.h"

#include <cstring>

using namespace standin;
using namespace standin::cublas;

namespace {

template <class Opaque, class Contents>
cublasStatus_t create(Opaque** opaque, Contents contents) {
  *opaque = reinterpret_cast<Opaque*>(new Contents(contents));
  return CUBLAS_STATUS_SUCCESS;
}

template <class Contents, class Opaque>
cublasStatus_t destroy(Opaque* opaque) {
  delete &inside<Contents>(opaque);
  return CUBLAS_STATUS_SUCCESS;
}

template <class Field>
cublasStatus_t assign(Field& field, const void* value, size_t bytes) {
  if (bytes != sizeof field) return invalid("an attribute was given a value of the wrong size");
  std::memcpy(&field, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t unknown(int name) {
  return invalid("the attribute " + std::to_string(name) + " is not emulated");
}

}  // namespace

size_t cublasLtGetVersion() { return std::stoul(option("cublas_version", "130100")); }

const char* cublasLtGetStatusName(cublasStatus_t status) {
  switch (status) {
#define NAME(status) \
  case status:       \
    return #status;
    NAME(CUBLAS_STATUS_SUCCESS)
    NAME(CUBLAS_STATUS_NOT_INITIALIZED)
    NAME(CUBLAS_STATUS_ALLOC_FAILED)
    NAME(CUBLAS_STATUS_INVALID_VALUE)
    NAME(CUBLAS_STATUS_EXECUTION_FAILED)
    NAME(CUBLAS_STATUS_NOT_SUPPORTED)
    default:
      return "CUBLAS_STATUS_INTERNAL_ERROR";
  }
}

const char* cublasLtGetStatusString(cublasStatus_t) { return "an emulated status"; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  if (const int status = injected_failure(__func__, CUBLAS_STATUS_ALLOC_FAILED)) {
    return static_cast<cublasStatus_t>(status);
  }
  int device;
  if (current_device(&device)) return refuse(CUBLAS_STATUS_NOT_INITIALIZED, "no context");
  return create(handle, cublasLtContext{device});
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
  return create(operation, Operation{compute, scale});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return destroy<Operation>(operation);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t opaque,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void* value, size_t bytes) {
  auto& operation = inside<Operation>(opaque);
  if (name == CUBLASLT_MATMUL_DESC_TRANSA) return assign(operation.transpose_a, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_TRANSB) return assign(operation.transpose_b, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE) return assign(operation.epilogue, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return assign(operation.bias, value, bytes);
  return unknown(name);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  return create(layout, Layout{type, int64_t(rows), int64_t(columns), leading});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return destroy<Layout>(layout);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t opaque,
                                                cublasLtMatrixLayoutAttribute_t name,
                                                const void* value, size_t bytes) {
  auto& layout = inside<Layout>(opaque);
  if (name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return assign(layout.batch, value, bytes);
  if (name != CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET) return unknown(name);
  return assign(layout.batch_stride, value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return create(preference, Preference{});
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy<Preference>(preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t opaque,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void* value, size_t bytes) {
  auto& preference = inside<Preference>(opaque);
  switch (name) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
      return assign(preference.workspace, value, bytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
      return assign(preference.reductions, value, bytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES ... CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES:
      return assign(preference.alignments[name - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES], value,
                    bytes);
    default:
      return unknown(name);
  }
}
