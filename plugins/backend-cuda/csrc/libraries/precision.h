// The element types that the libraries are used for.
#pragma once

#include <stdexcept>
#include <string>

namespace tenplug::cuda {

enum class Precision { kFloat16, kBFloat16, kFloat32, kFloat64 };

inline Precision precision_named(const std::string& dtype) {
  if (dtype == "float16") return Precision::kFloat16;
  if (dtype == "bfloat16") return Precision::kBFloat16;
  if (dtype == "float32") return Precision::kFloat32;
  if (dtype == "float64") return Precision::kFloat64;
  throw std::invalid_argument(dtype + " is not a floating dtype.");
}

}  // namespace tenplug::cuda
