// Matrix products.
#include "base/op.h"
#include "nn/cube.h"

namespace cann {
namespace {

// The product of two stacks of matrices. A vector is a row on the left and a column on the right.
struct Product {
  Product(Tensor left, Tensor right, int8_t mode)
      : dtype(promote(left.dtype, right.dtype)),
        cube(left.rank() + right.rank() == 2 ? kKeepDtype : mode, dtype, kAddInFloat32) {
    CHECK((left.dtype == kBF16) == (right.dtype == kBF16), "DT_BFLOAT16 mixes with no other type");
    const bool row = left.rank() == 1, column = right.rank() == 1;
    if (row) left = left.broadcast_to({1, left.shape[0]});
    if (column) right = right.broadcast_to({1, right.shape[0]}).swapped(0, 1);
    m = left.shape.end()[-2], k = left.shape.back(), n = right.shape.back();
    CHECK(k == right.shape.end()[-2], "the shapes %s and %s cannot be multiplied",
          show(left.shape).c_str(), show(right.shape).c_str());
    shape = broadcast({left.shape.begin(), left.shape.end() - 2},
                      {right.shape.begin(), right.shape.end() - 2});
    batches = product(shape);
    a = stacked(left), b = stacked(right);
    if (!row) shape.push_back(m);
    if (!column) shape.push_back(n);
  }

  Tensor stacked(const Tensor& matrices) const {
    Shape whole = shape;
    whole.insert(whole.end(), matrices.shape.end() - 2, matrices.shape.end());
    return matrices.broadcast_to(whole);
  }

  Floats compute() const {
    const Floats left = cube.operand(a), right = cube.operand(b);
    Floats result(batches * m * n);
    for (int64_t i = 0; i < batches; ++i) {
      multiply_add(left.data() + i * m * k, right.data() + i * k * n, result.data() + i * m * n, m,
                   k, n);
    }
    return result;
  }

  DType dtype;
  Cube cube;
  Tensor a, b;
  Shape shape;
  int64_t batches, m, k, n;
};

Kernel multiply(Op& op, const Product& product, const aclTensor* out) {
  const Tensor y = op.output("out", out, kCoreFloats).shaped(product.shape).contiguous();
  return [=] { store(y, product.compute()); };
}

}  // namespace

ACLNN(Matmul, const aclTensor* self, const aclTensor* mat2, aclTensor* out, int8_t cubeMathType) {
  const Product product(op.input("self", self, kCoreFloats).ranked(1, 6),
                        op.input("mat2", mat2, kCoreFloats).ranked(1, 6), cubeMathType);
  product.cube.hf32_only_for_float32();
  return multiply(op, product, out);
}

ACLNN(BatchMatMul, const aclTensor* self, const aclTensor* mat2, aclTensor* out,
      int8_t cubeMathType) {
  CHECK(cubeMathType != kAddInFloat32, "cubeMathType cannot be 4");
  const Product product(op.input("self", self, kCoreFloats).ranked(3, 3),
                        op.input("mat2", mat2, kCoreFloats).ranked(3, 3), cubeMathType);
  return multiply(op, product, out);
}

ACLNN(Addmm, const aclTensor* self, const aclTensor* mat1, const aclTensor* mat2,
      const aclScalar* beta, const aclScalar* alpha, aclTensor* out, int8_t cubeMathType) {
  const Product product(op.input("mat1", mat1, kCoreFloats).ranked(2, 2),
                        op.input("mat2", mat2, kCoreFloats).ranked(2, 2), cubeMathType);
  product.cube.hf32_only_for_float32();
  const Tensor term = op.input("self", self, kCoreFloats).ranked(1, 2);
  const Tensor spread = term.broadcast_to(product.shape);
  const Tensor y = op.output("out", out, promote(term.dtype, product.dtype) | kF32);
  y.shaped(product.shape).contiguous();
  constexpr DTypes kFactors = kIntegers | kF16 | kF32 | kF64;
  const float of_term = op.scalar("beta", beta, kFactors).real;
  const float of_product = op.scalar("alpha", alpha, kFactors).real;
  op.allow_in_place(term);
  // Only a plain bias is added inside the Cube. Otherwise the product is rounded first.
  const bool bias =
      of_term == 1 && of_product == 1 && term.size() == product.n && term.shape.back() == product.n;
  const bool wide = bias || (cubeMathType == kAddInFloat32 && term.rank() == 2);
  return [=] {
    Floats values = product.compute();
    const Floats terms = load<float>(spread);
    for (size_t i = 0; i < values.size(); ++i) {
      const float rounded = wide ? values[i] : round_to(y.dtype, values[i]);
      values[i] = of_product * rounded + (of_term == 0 ? 0 : of_term * terms[i]);
    }
    store(y, values);
  };
}

}  // namespace cann
