// The precision at which the Cube unit, which multiplies matrices, takes its operands.
#pragma once

#include <bit>

#include "base/values.h"

namespace cann {

enum CubeMathType : int8_t { kKeepDtype, kAllowLower, kUseFloat16, kUseHf32, kAddInFloat32 };

class Cube {
 public:
  Cube(int8_t mode, DType dtype, CubeMathType last_mode) : mode_(mode), dtype_(dtype) {
    CHECK(mode >= kKeepDtype && mode <= last_mode, "cubeMathType cannot be %d", mode);
    CHECK(mode != kUseFloat16 || dtype != kBF16, "cubeMathType 2 does not take DT_BFLOAT16");
  }

  // For the ops that refuse HF32 where it has no meaning.
  const Cube& hf32_only_for_float32() const {
    CHECK(mode_ != kUseHf32 || dtype_ == kF32, "cubeMathType 3 takes only DT_FLOAT");
    return *this;
  }

  Floats operand(const Tensor& tensor) const {
    Floats values = load<float>(tensor);
    if (dtype_ != kF32 || mode_ == kKeepDtype || mode_ == kAddInFloat32) return values;
    for (float& value : values) value = mode_ == kUseFloat16 ? round_to(kF16, value) : hf32(value);
    return values;
  }

 private:
  // The range of float32, with 11 bits of fraction.
  static float hf32(float value) {
    if (value != value) return value;
    return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x800) & ~0xfffu);
  }

  int8_t mode_;
  DType dtype_;
};

}  // namespace cann
