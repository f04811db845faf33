// cuBLASLt's heuristics and its product. The algorithm that it offers takes every liberty that the
// caller has left it: it needs all the alignment that was promised, and loses what digits it may.
#include <array>
#include <cstring>
#include <numbers>
#include <optional>
#include <vector>

#include "descriptors.h"
#include "elements.h"

using namespace standin;
using namespace standin::cublas;

namespace {

constexpr int64_t kLargest = INT32_MAX;
constexpr int64_t kLargestBatch = 65535;
constexpr int64_t kSplit = 64;  // A longer sum is split into parts of this length.
constexpr uint64_t kWorkspace = 4096;

struct Algorithm {
  uint32_t alignments[4], bias_alignment;
  bool parts_in_output_type;
  uint64_t workspace;
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

std::optional<Element> element_of(cudaDataType_t type) {
  if (type == CUDA_R_16F) return Element::kHalf;
  if (type == CUDA_R_16BF) return Element::kBFloat16;
  if (type == CUDA_R_32F) return Element::kFloat;
  if (type == CUDA_R_64F) return Element::kDouble;
  return {};
}

uint32_t alignment_of(const void* address) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(address) | 256;
  return bits & -bits;
}

struct Problem {
  Operation operation;
  std::array<Layout, 4> layouts;  // A, B, C and D.

  Problem(cublasLtMatmulDesc_t opaque, std::array<cublasLtMatrixLayout_t, 4> matrices)
      : operation(inside<Operation>(opaque)) {
    std::ranges::transform(matrices, layouts.begin(), [](auto x) { return inside<Layout>(x); });
  }

  const Layout& d() const { return layouts[3]; }
  Element element() const { return *element_of(d().type); }
  int64_t depth() const { return operation.transpose_a ? layouts[0].rows : layouts[0].columns; }
  bool biased() const { return operation.epilogue & CUBLASLT_EPILOGUE_BIAS; }

  cublasStatus_t check(cublasLtHandle_t handle) const {
    int device;
    if (current_device(&device)) return refuse(CUBLAS_STATUS_NOT_INITIALIZED, "no context");
    if (device != handle->device) return invalid("the handle is of another device");
    const auto& [a, b, c, d] = layouts;
    const bool across = operation.transpose_b;
    if ((operation.transpose_a ? a.columns : a.rows) != d.rows ||
        (across ? b.rows : b.columns) != d.columns || (across ? b.columns : b.rows) != depth() ||
        c.rows != d.rows || c.columns != d.columns) {
      return invalid("the matrices do not fit each other");
    }
    for (const Layout& x : layouts) {
      if (x.leading < x.rows) return invalid("a leading dimension is less than the rows");
      if (x.batch != d.batch) return invalid("the batch counts differ");
      if (x.batch_stride < 0) return invalid("a batch stride is negative");
      if (x.type != d.type || !element_of(x.type) || std::max(x.leading, x.columns) > kLargest) {
        return CUBLAS_STATUS_NOT_SUPPORTED;
      }
    }
    if (d.batch > 1 && d.batch_stride < d.rows) return invalid("the results overlap");
    constexpr uint32_t kActivations = CUBLASLT_EPILOGUE_RELU | CUBLASLT_EPILOGUE_GELU;
    const uint32_t rest = operation.epilogue & ~CUBLASLT_EPILOGUE_BIAS;
    if (operation.epilogue != CUBLASLT_EPILOGUE_DEFAULT &&
        (rest & ~kActivations || rest == kActivations)) {
      return invalid("the epilogue is not emulated");
    }
    return has_compute_type() ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
  }

 private:
  bool has_compute_type() const {
    if (d().type == CUDA_R_64F) {
      return operation.compute == CUBLAS_COMPUTE_64F && operation.scale == CUDA_R_64F;
    }
    const bool fast = d().type == CUDA_R_32F && operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
    return (fast || operation.compute == CUBLAS_COMPUTE_32F) && operation.scale == CUDA_R_32F;
  }
};

struct Product {
  Problem problem;
  Algorithm algorithm;
  std::array<const void*, 4> data;
  double alpha, beta;
  void* workspace;

  void run() const {
    const Element element = problem.element();
    const Layout &c = problem.layouts[2], &d = problem.d();
    for (size_t i = 0; i < data.size(); ++i) {
      const Layout& x = problem.layouts[i];
      const int64_t span = (x.batch - 1) * x.batch_stride + (x.columns - 1) * x.leading + x.rows;
      memory(data[i], span * size_of(element));
    }
    if (problem.biased()) memory(problem.operation.bias, d.rows * size_of(element));
    if (algorithm.workspace) std::memset(memory(workspace, kWorkspace), 0xff, kWorkspace);

    const int64_t depth = problem.depth();
    for (int64_t item = 0; item < d.batch; ++item) {
      const auto left = lines(0, item, problem.operation.transpose_a);
      const auto right = lines(1, item, !problem.operation.transpose_b);
      for (int64_t column = 0; column < d.columns; ++column) {
        for (int64_t row = 0; row < d.rows; ++row) {
          double x = alpha * sum(&left[row * depth], &right[column * depth], depth);
          const auto at = [&](const Layout& m) {
            return item * m.batch_stride + column * m.leading + row;
          };
          if (beta != 0) x += beta * read(data[2], at(c), element);
          write(const_cast<void*>(data[3]), at(d), element, finished(x, row));
        }
      }
    }
  }

  // Returns one matrix with the axis of the sum last.
  std::vector<double> lines(int which, int64_t item, bool sum_is_down) const {
    const Layout& x = problem.layouts[which];
    const bool tf32 = problem.operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
    const Element element = problem.element();
    std::vector<double> values(x.rows * x.columns);
    for (int64_t column = 0; column < x.columns; ++column) {
      for (int64_t row = 0; row < x.rows; ++row) {
        const double value =
            read(data[which], item * x.batch_stride + column * x.leading + row, element);
        values[sum_is_down ? column * x.rows + row : row * x.columns + column] =
            tf32 ? as_tf32(value) : value;
      }
    }
    return values;
  }

  double sum(const double* a, const double* b, int64_t count) const {
    if (!algorithm.parts_in_output_type) return dot(a, b, count);
    double total = 0;
    for (int64_t i = 0; i < count; i += kSplit) {
      total = rounded(total + dot(a + i, b + i, std::min(kSplit, count - i)), problem.element());
    }
    return total;
  }

  double finished(double x, int64_t row) const {
    const uint32_t epilogue = problem.operation.epilogue;
    if (problem.biased()) x += read(problem.operation.bias, row, problem.element());
    if (epilogue & CUBLASLT_EPILOGUE_RELU) return std::fmax(x, 0);
    if (!(epilogue & CUBLASLT_EPILOGUE_GELU)) return x;
    return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
  }
};

}  // namespace

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t opaque, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int* found) {
  if (const int status = injected_failure(__func__, CUBLAS_STATUS_NOT_SUPPORTED)) {
    return static_cast<cublasStatus_t>(status);
  }
  if (wanted <= 0) return invalid("no algorithm was asked for");
  const Problem problem(operation, {a, b, c, d});
  if (const cublasStatus_t status = problem.check(handle)) return status;
  const auto& preference = inside<Preference>(opaque);

  Algorithm algorithm{};
  std::ranges::copy(preference.alignments, algorithm.alignments);
  algorithm.bias_alignment = alignment_of(problem.operation.bias);
  if (problem.depth() > kSplit && preference.reductions && preference.workspace >= kWorkspace) {
    algorithm.workspace = kWorkspace;
    algorithm.parts_in_output_type =
        is_half(problem.element()) &&
        preference.reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
  }
  results[0] = {.workspaceSize = algorithm.workspace, .state = CUBLAS_STATUS_SUCCESS};
  std::memcpy(&results[0].algo, &algorithm, sizeof algorithm);
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* chosen,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  if (const int status = injected_failure(__func__, CUBLAS_STATUS_EXECUTION_FAILED)) {
    return static_cast<cublasStatus_t>(status);
  }
  const Problem problem(operation, {a_layout, b_layout, c_layout, d_layout});
  if (const cublasStatus_t status = problem.check(handle)) return status;
  if (!chosen) return invalid("only an algorithm from the heuristics is emulated");
  const Element scale = *element_of(problem.operation.scale);
  Product product{problem,  {}, {a, b, c, d}, read(alpha, 0, scale), read(beta, 0, scale),
                  workspace};
  std::memcpy(&product.algorithm, chosen, sizeof product.algorithm);

  const auto unsupported = [](const char* why) { return refuse(CUBLAS_STATUS_NOT_SUPPORTED, why); };
  const Algorithm& algorithm = product.algorithm;
  for (size_t i = 0; i < product.data.size(); ++i) {
    if (alignment_of(product.data[i]) < algorithm.alignments[i]) {
      return unsupported("a matrix is less aligned than the heuristics were told");
    }
  }
  if (problem.biased() && alignment_of(problem.operation.bias) < algorithm.bias_alignment) {
    return unsupported("the bias is less aligned than the heuristics were told");
  }
  if (problem.d().batch > kLargestBatch) return unsupported("the batch is too large for a grid");
  if (alignment_of(workspace) < 256) return invalid("the workspace is not aligned to 256 bytes");
  if (workspace_bytes < algorithm.workspace) return invalid("the workspace is too small");
  if (workspace_bytes && !reachable(workspace, workspace_bytes)) {
    return invalid("the workspace is not in device memory");
  }
  const CUresult queued = enqueue(stream, __func__, [product] { product.run(); });
  return queued == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}
