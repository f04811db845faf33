// Copying images and weights between the layouts of a call and those that convolution works in.
#pragma once

#include "layout/window.h"
#include "ops/map.h"
#include "ops/multiplication.h"

namespace tenplug::cpu {

// Makes a channels-last copy of a batch inside a border of zeros, unless it is one already.
class Bordered {
 public:
  explicit Bordered(const Layout& source, Pair before = {}, Pair after = {});

  const Images& images() const { return outer_; }
  int64_t bytes() const { return needed_ ? outer_.size() * itemsize_ : 0; }

  // Returns where the images are: in `memory`, or still in `source`.
  char* fill(char* source, char* memory) const;

  Multiplication::Arrangement arrangement() const;

 private:
  void clear_border(char* data) const;

  Images inner_, outer_;
  Pair before_;
  int itemsize_;
  bool needed_;
  Map copy_;
};

// A weight (O, C, KH, KW) that lies in memory as (KH, KW, C, O), and as (C, KH, KW, O).
Layout taps_first(const Layout& weight);
Layout outputs_last(const Layout& weight);

Multiplication::Arrangement rearranged(const Layout& from, const Layout& to);

// The kernel of a weight's gradient, which `sum` writes as `outputs_last`.
Kernel weight_gradient(const Bordered& grad, const Bordered& x, const Layout& out, int64_t work,
                       const std::function<void(char* x, char* grad, char* sums)>& sum);

}  // namespace tenplug::cpu
