// Rewrites the few things in preprocessed CUDA that no macro can turn into C++.
#pragma once

#include <string>
#include <string_view>

namespace standin {

// Keeps every line where it was. Throws std::runtime_error for what is not emulated.
std::string translate(std::string_view source);

}  // namespace standin
