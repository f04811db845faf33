// What cuBLASLt's opaque types hold, with the defaults that its header gives.
#pragma once

#include <cublasLt.h>

#include <string>

#include "standin.h"

struct cublasLtContext {
  int device;
};

namespace standin::cublas {

struct Operation {
  cublasComputeType_t compute;
  cudaDataType_t scale;
  int32_t transpose_a = CUBLAS_OP_N, transpose_b = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

struct Layout {
  cudaDataType_t type;
  int64_t rows, columns, leading;
  int32_t batch = 1;
  int64_t batch_stride = 0;
};

struct Preference {
  uint64_t workspace = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  uint32_t alignments[4] = {256, 256, 256, 256};  // Of A, B, C and D.
};

template <class Contents, class Opaque>
Contents& inside(Opaque* opaque) {
  return *reinterpret_cast<Contents*>(opaque);
}

inline cublasStatus_t refuse(cublasStatus_t status, const std::string& why) {
  complain("cuBLASLt: " + why);
  return status;
}

inline cublasStatus_t invalid(const std::string& why) {
  return refuse(CUBLAS_STATUS_INVALID_VALUE, why);
}

}  // namespace standin::cublas
