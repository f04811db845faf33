#include "translate.h"

#include <algorithm>
#include <cctype>
#include <stdexcept>
#include <vector>

namespace standin {
namespace {

// Inline PTX that is emulated, without its spaces, and the function in device/intrinsics.h for it.
constexpr std::pair<std::string_view, std::string_view> kInstructions[]{
    {R"("cvt.f32.f16%0,%1;":"=f":"h")", "cvt_f32_f16"},
    {R"("cvt.rn.f16.f32%0,%1;":"=h":"f")", "cvt_rn_f16_f32"},
    {R"("cvt.rn.f16.f64%0,%1;":"=h":"d")", "cvt_rn_f16_f64"},
    {R"("cvt.rn.bf16.f32%0,%1;":"=h":"f")", "cvt_rn_bf16_f32"},
};

bool is_word(char letter) { return std::isalnum(letter) || letter == '_'; }

class Translator {
 public:
  explicit Translator(std::string_view source) : rest_(source) {}

  std::string run() {
    while (!rest_.empty()) {
      const std::string_view token = take();
      if (token == "__global__") {
        in_kernel_head_ = true;
      } else if (token == "__launch_bounds__") {
        bounds_ = take_parentheses();
      } else if (token == "__grid_constant__") {
        pass_by_reference();
      } else if (token == "asm" || token == "__asm__") {
        call_instruction();
      } else {
        output_ += token;
        if (in_kernel_head_ && (token == "{" || token == ";")) end_kernel_head(token == "{");
      }
    }
    return output_;
  }

 private:
  // A word or number, a quoted literal, or else one character.
  std::string_view take() {
    if (rest_.empty()) throw std::runtime_error("the source ends in the middle of a declaration");
    std::size_t length = 1;
    if (const char first = rest_[0]; is_word(first)) {
      const auto continues = [&](char next) {
        return is_word(next) || (next == '\'' && std::isdigit(first));
      };
      while (length < rest_.size() && continues(rest_[length])) ++length;
    } else if (first == '"' || first == '\'') {
      while (length < rest_.size() && rest_[length] != first) length += 1 + (rest_[length] == '\\');
      ++length;
    }
    const std::string_view token = rest_.substr(0, length);
    rest_.remove_prefix(token.size());
    return token;
  }

  // Takes all up to the parenthesis that closes the next one, and returns that pair as one line.
  std::string take_parentheses() {
    std::string taken;
    int depth = 0;
    do {
      const std::string_view token = take();
      depth += (token == "(") - (token == ")");
      if (token == "\n") output_ += token;
      if (depth > 0 || token == ")") taken += token == "\n" ? " " : token;
    } while (depth > 0 || taken.empty());
    return taken;
  }

  // The bound may depend on template parameters, so it is the kernel's body that reports it.
  void end_kernel_head(bool has_body) {
    if (has_body) {
      output_ += " if (standin::launch_bound) { *standin::launch_bound = standin::first_bound" +
                 bounds_ + "; return; }";
    }
    in_kernel_head_ = false;
    bounds_ = "()";
  }

  // Otherwise every thread would copy the parameter.
  void pass_by_reference() {
    std::size_t name = output_.size();
    for (int depth = 0; !rest_.empty() && (depth > 0 || (rest_[0] != ',' && rest_[0] != ')'));) {
      const std::string_view token = take();
      depth += (token == "(" || token == "<") - (token == ")" || token == ">");
      if (is_word(token[0])) name = output_.size();
      output_ += token;
    }
    output_.insert(name, "&");
  }

  void call_instruction() {
    const std::string statement = take_parentheses();
    Translator inside(std::string_view(statement).substr(1, statement.size() - 2));
    std::string form, operands;
    while (!inside.rest_.empty()) {
      if (inside.rest_[0] == '(') {
        operands += (operands.empty() ? "" : ", ") + inside.take_parentheses();
      } else {
        form += inside.take();
      }
    }
    std::erase(form, ' ');
    for (const auto& [known, function] : kInstructions) {
      if (form != known) continue;
      output_ += "standin::" + std::string(function) + "(" + operands + ")";
      return;
    }
    throw std::runtime_error("this inline PTX is not emulated: asm" + statement);
  }

  std::string_view rest_;
  std::string output_, bounds_ = "()";
  bool in_kernel_head_ = false;
};

}  // namespace

std::string translate(std::string_view source) { return Translator(source).run(); }

}  // namespace standin
