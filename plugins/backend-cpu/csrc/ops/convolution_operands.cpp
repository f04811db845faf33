#include "ops/convolution_operands.h"

#include <cstring>

#include "runtime/pool.h"

namespace tenplug::cpu {

Bordered::Bordered(const Layout& source, Pair before, Pair after)
    : inner_(source.shape),
      outer_(inner_.count, inner_.channels, before[0] + inner_.height + after[0],
             before[1] + inner_.width + after[1]),
      before_(before),
      itemsize_(source.itemsize()),
      needed_(outer_.size() != inner_.size() || !same_places(source, inner_.layout(source.dtype))),
      copy_(Map::copy(source, {source.dtype, source.shape, outer_.layout(source.dtype).strides})) {}

char* Bordered::fill(char* source, char* memory) const {
  if (!needed_) return source;
  if (outer_.size() != inner_.size()) clear_border(memory);
  copy_.run(source, memory + outer_.offset(0, before_[0], before_[1]) * itemsize_);
  return memory;
}

Multiplication::Arrangement Bordered::arrangement() const {
  return {bytes(), [self = *this](char* from, char* to) { self.fill(from, to); }};
}

void Bordered::clear_border(char* data) const {
  parallel_for(outer_.count, outer_.size(), [&](int64_t begin, int64_t end) {
    // The border is all that lies between the end of one inner row and the start of the next.
    int64_t from = outer_.offset(begin, 0, 0);
    const auto clear_up_to = [&](int64_t to) {
      std::memset(data + from * itemsize_, 0, (to - from) * itemsize_);
    };
    for (int64_t image = begin; image < end; ++image) {
      for (int64_t y = 0; y < inner_.height; ++y) {
        const int64_t row = outer_.offset(image, before_[0] + y, before_[1]);
        clear_up_to(row);
        from = row + inner_.row_stride();
      }
    }
    clear_up_to(outer_.offset(end, 0, 0));
  });
}

Layout taps_first(const Layout& weight) {
  return Layout::dense(weight.dtype, weight.shape, {2, 3, 1, 0});
}

Layout outputs_last(const Layout& weight) {
  return Layout::dense(weight.dtype, weight.shape, {1, 2, 3, 0});
}

Multiplication::Arrangement rearranged(const Layout& from, const Layout& to) {
  return {to.bytes(), [copy = Map::copy(from, to)](char* from, char* to) { copy.run(from, to); }};
}

Kernel weight_gradient(const Bordered& grad, const Bordered& x, const Layout& out, int64_t work,
                       const std::function<void(char* x, char* grad, char* sums)>& sum) {
  const Multiplication::Arrangement result = rearranged(outputs_last(out), out);
  Scratch scratch(/*position=*/3);
  const auto images = scratch.add(x.bytes()), grads = scratch.add(grad.bytes()),
             sums = scratch.add(result.bytes);
  const auto run = [=](Operands args) {
    char* const* at = args.addresses;
    sum(x.fill(at[1], images(args)), grad.fill(at[0], grads(args)), sums(args));
    result.run(sums(args), at[2]);
  };
  return {work, run, scratch.bytes()};
}

}  // namespace tenplug::cpu
