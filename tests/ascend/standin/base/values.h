// How kernels reach elements. Each loads its inputs whole, in row-major order and in one of three
// wide types, computes in that, and stores the result, so no kernel is compiled for each dtype.
#pragma once

#include <functional>
#include <vector>

#include "base/tensor.h"

namespace cann {

using Reals = std::vector<double>;
using Floats = std::vector<float>;
using Integers = std::vector<int64_t>;  // uint64 as its bits.

// T is double, float or int64_t.
template <class T>
std::vector<T> load(const Tensor& tensor);

// A single value fills the whole tensor. A tensor that was left out takes nothing.
template <class T>
void store(const Tensor& tensor, const std::vector<T>& values);

// As if the tensor were first cast to `dtype`.
Reals load_reals(const Tensor& tensor, DType dtype);
Integers load_integers(const Tensor& tensor, DType dtype);

// `count` copies of `otherwise` if the tensor was left out.
Reals load_or(const Tensor& tensor, int64_t count, double otherwise);

// Between tensors of one shape and any dtypes.
void copy(const Tensor& to, const Tensor& from);

// Visits the runs of elements that lie at one distance, in row-major order. Counts elements.
using RunVisitor = std::function<void(int64_t offset, int64_t length, int64_t stride)>;
void for_each_run(const Tensor& tensor, const RunVisitor& visit);

// Whether a result that the documents do not promise is to be made wrong.
bool spoiling();
// What a spoiled integer becomes.
constexpr int64_t kSpoiled = 0x5555555555555555;

// Adds a @ b to c, for row-major a (m, k), b (k, n) and c (m, n).
void multiply_add(const float* a, const float* b, float* c, int64_t m, int64_t k, int64_t n);
void transpose(const float* from, float* to, int64_t rows, int64_t columns);

}  // namespace cann
