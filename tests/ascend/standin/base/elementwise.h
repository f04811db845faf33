// Kernels that map each element, shared by the ops of every library.
#pragma once

#include "base/op.h"

namespace cann {

using RealMap = std::function<double(double)>;
using RealZip = std::function<double(double, double)>;
using IntegerMap = std::function<int64_t(int64_t)>;
using IntegerZip = std::function<int64_t(int64_t, int64_t)>;

// Computes in `dtype`, by `real` if that is a float type and else by `integer`, and casts to `out`.
Kernel map(Op& op, const Tensor& x, const Tensor& out, DType dtype, RealMap real,
           IntegerMap integer = {});
Kernel zip(Op& op, const Tensor& x, const Tensor& y, const Tensor& out, DType dtype, RealZip real,
           IntegerZip integer = {});

// `out` is like `self`.
Kernel map_alike(Op& op, const aclTensor* self, const aclTensor* out, DTypes dtypes, RealMap real,
                 IntegerMap integer = {}, int least_rank = 0);

// Refuses a shape of `out` other than the broadcast one, and a broadcast that the AI CPU cannot do.
void check_broadcast(const Tensor& x, const Tensor& y, const Tensor& out, DType dtype);

// Stores results that were computed in `dtype`.
void store_as(const Tensor& out, DType dtype, Reals values);
void store_as(const Tensor& out, DType dtype, Integers values);

}  // namespace cann
