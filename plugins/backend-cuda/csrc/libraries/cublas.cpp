#include "libraries/cublas.h"

#include <cublasLt.h>

#include <map>

#include "libraries/workspace.h"

// clang-format off
#define TENPLUG_CUBLAS_FUNCTIONS(X)                                                        \
  X(cublasLtCreate) X(cublasLtGetStatusName) X(cublasLtGetStatusString)                    \
  X(cublasLtMatmulDescCreate) X(cublasLtMatmulDescDestroy)                                 \
  X(cublasLtMatmulDescSetAttribute)                                                        \
  X(cublasLtMatrixLayoutCreate) X(cublasLtMatrixLayoutDestroy)                             \
  X(cublasLtMatrixLayoutSetAttribute)                                                      \
  X(cublasLtMatmulPreferenceCreate) X(cublasLtMatmulPreferenceDestroy)                     \
  X(cublasLtMatmulPreferenceSetAttribute)                                                  \
  X(cublasLtMatmulAlgoGetHeuristic) X(cublasLtMatmul)
// clang-format on

#define TENPLUG_LT(name, ...) check(api.name(__VA_ARGS__), #name)

namespace tenplug::cuda::cublas {
namespace {

struct Api {
  TENPLUG_CUBLAS_FUNCTIONS(TENPLUG_DECLARE)

  void load(void* library) { TENPLUG_CUBLAS_FUNCTIONS(TENPLUG_RESOLVE) }
} api;

void check(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const std::string message = std::string("cuda: ") + call + " failed with " +
                              api.cublasLtGetStatusName(status) + " (" +
                              api.cublasLtGetStatusString(status) + ").";
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw NoRoom(message);
  throw std::runtime_error(message + " CUBLASLT_LOG_LEVEL=1 shows why.");
}

// A handle has neither a stream nor a workspace, so one serves a whole device. It is kept, like the
// device's context, which must be current.
cublasLtHandle_t handle_of(const Device& device) {
  static auto& handles = *new std::map<int, cublasLtHandle_t>;
  if (const auto found = handles.find(device.index); found != handles.end()) return found->second;
  cublasLtHandle_t handle;
  TENPLUG_LT(cublasLtCreate, &handle);
  return handles[device.index] = handle;
}

// Descriptors are plain host memory, so destroying one has no failure to report.
template <class Opaque>
using Owned = std::unique_ptr<Opaque, cublasStatus_t (*)(Opaque*)>;

// The library compares each value's size with the attribute's, so callers spell out the type.
template <class Value>
void set(cublasLtMatmulDesc_t target, cublasLtMatmulDescAttributes_t name, Value value) {
  TENPLUG_LT(cublasLtMatmulDescSetAttribute, target, name, &value, sizeof value);
}

template <class Value>
void set(cublasLtMatrixLayout_t target, cublasLtMatrixLayoutAttribute_t name, Value value) {
  TENPLUG_LT(cublasLtMatrixLayoutSetAttribute, target, name, &value, sizeof value);
}

template <class Value>
void set(cublasLtMatmulPreference_t target, cublasLtMatmulPreferenceAttributes_t name,
         Value value) {
  TENPLUG_LT(cublasLtMatmulPreferenceSetAttribute, target, name, &value, sizeof value);
}

cudaDataType_t element_type(Precision precision) {
  constexpr cudaDataType_t kTypes[] = {CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F, CUDA_R_64F};
  return kTypes[static_cast<int>(precision)];
}

cublasComputeType_t compute_type(const Product& product) {
  if (product.precision == Precision::kFloat64) return CUBLAS_COMPUTE_64F;
  const bool rounded = product.precision == Precision::kFloat32 && product.tf32;
  return rounded ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

cublasLtEpilogue_t epilogue(const Product& product) {
  if (product.gelu) return product.biased ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  return product.biased ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

Owned<cublasLtMatmulDescOpaque_t> describe_operation(const Product& product) {
  cublasLtMatmulDesc_t operation;
  const cudaDataType_t scale = product.precision == Precision::kFloat64 ? CUDA_R_64F : CUDA_R_32F;
  TENPLUG_LT(cublasLtMatmulDescCreate, &operation, compute_type(product), scale);
  Owned<cublasLtMatmulDescOpaque_t> owned(operation, api.cublasLtMatmulDescDestroy);
  const auto use_of = [](const Matrix& x) { return x.transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA, use_of(product.a));
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB, use_of(product.b));
  set<uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue(product));
  // The heuristics learn the alignment of the bias from its address, which they never follow.
  if (product.biased) set<uintptr_t>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, 16);
  return owned;
}

Owned<cublasLtMatrixLayoutOpaque_t> describe_layout(const Product& product, const Matrix& x) {
  cublasLtMatrixLayout_t layout;
  TENPLUG_LT(cublasLtMatrixLayoutCreate, &layout, element_type(product.precision), x.rows,
             x.columns, x.column_stride);
  Owned<cublasLtMatrixLayoutOpaque_t> owned(layout, api.cublasLtMatrixLayoutDestroy);
  if (product.batch > 1) {
    set<int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, product.batch);
    set<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, x.batch_stride);
  }
  return owned;
}

Owned<cublasLtMatmulPreferenceOpaque_t> describe_limits(const Product& product, size_t workspace) {
  cublasLtMatmulPreference_t limits;
  TENPLUG_LT(cublasLtMatmulPreferenceCreate, &limits);
  Owned<cublasLtMatmulPreferenceOpaque_t> owned(limits, api.cublasLtMatmulPreferenceDestroy);
  set<uint64_t>(limits, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace);
  set<uint32_t>(limits, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, product.a.alignment);
  set<uint32_t>(limits, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, product.b.alignment);
  set<uint32_t>(limits, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, product.d.alignment);
  set<uint32_t>(limits, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, product.d.alignment);
  // The other ways to split a long sum keep its parts in the output's dtype.
  if (product.precision == Precision::kFloat16 || product.precision == Precision::kBFloat16) {
    set<uint32_t>(limits, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                  CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  }
  return owned;
}

// Every algorithm repeats its bits when it has a workspace to itself, so no mode rules one out.
class Matmul final : public Plan {
 public:
  Matmul(Device& device, const Product& product)
      : product_(product),
        handle_(handle_of(device)),
        operation_(describe_operation(product)),
        a_(describe_layout(product, product.a)),
        b_(describe_layout(product, product.b)),
        d_(describe_layout(product, product.d)) {}

  // Returns whether there is an algorithm.
  bool choose(size_t most_workspace) {
    const auto limits = describe_limits(product_, most_workspace);
    int found = 0;
    const cublasStatus_t status =
        api.cublasLtMatmulAlgoGetHeuristic(handle_, operation_.get(), a_.get(), b_.get(), d_.get(),
                                           d_.get(), limits.get(), 1, &chosen_, &found);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return false;
    check(status, "cublasLtMatmulAlgoGetHeuristic");
    return found > 0 && chosen_.state == CUBLAS_STATUS_SUCCESS;
  }

  size_t scratch_bytes() const override { return scratch_for(chosen_.workspaceSize); }

  void enqueue(Stream& stream, const Operands& operands, Words words) const override {
    if (product_.precision == Precision::kFloat64) return multiply<double>(stream, operands, words);
    multiply<float>(stream, operands, words);
  }

 private:
  template <class Scale>
  void multiply(Stream& stream, const Operands& operands, Words words) const {
    // The GIL keeps other threads from the descriptor until the call has read it.
    if (product_.biased) {
      set<void*>(operation_.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands.bias.pointer(words));
    }
    const Scale alpha = 1, beta = product_.added;
    void* d = operands.d.pointer(words);
    const void* c = product_.added ? operands.c.pointer(words) : d;
    TENPLUG_LT(cublasLtMatmul, handle_, operation_.get(), &alpha, operands.a.pointer(words),
               a_.get(), operands.b.pointer(words), b_.get(), &beta, c, d_.get(), d, d_.get(),
               &chosen_.algo, workspace_in(operands.scratch, words), chosen_.workspaceSize,
               stream.handle);
  }

  const Product product_;
  const cublasLtHandle_t handle_;
  const Owned<cublasLtMatmulDescOpaque_t> operation_;
  const Owned<cublasLtMatrixLayoutOpaque_t> a_, b_, d_;
  cublasLtMatmulHeuristicResult_t chosen_{};
};

}  // namespace

void load(void* library) { api.load(library); }

std::shared_ptr<Plan> plan(Device& device, const Product& product, size_t most_workspace) {
  const Current current(device.context);
  return device.with_room([&] {
    auto matmul = std::make_shared<Matmul>(device, product);
    return matmul->choose(most_workspace) ? matmul : nullptr;
  });
}

}  // namespace tenplug::cuda::cublas
