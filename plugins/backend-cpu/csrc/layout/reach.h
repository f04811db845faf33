// Which pixels the results of a convolution read along one axis, with the padding left out.
#pragma once

#include <vector>

#include "layout/window.h"

namespace tenplug::cpu {

// Along one axis, the input pixels `first`, `first + stride`, ... are reached by the same taps, so
// their gradient is a dense convolution of the output's. Zeros are never multiplied.
struct Phase {
  int64_t first, pixels;
  int64_t first_tap, tap_step, taps = 0;
  int64_t first_source = 0, source_step;  // Where in the output's gradient the taps read.

  Phase(const Window& window, int axis, int64_t extent, int64_t first);

  int64_t last_source() const { return first_source + (taps - 1) * source_step; }
};

// Result `i` of a run lies at `pixel + i * pixel_step`. Its term `k` is the product of the tap
// `tap + k * tap_step` and the source `source + i * stride + k * source_step`.
struct Reach {
  struct Run {
    int64_t pixel, count;
    int64_t source, tap, taps;
  };

  int64_t pixel_step, stride, source_step, tap_step;
  std::vector<Run> runs = {};  // Between them they have each result once.

  // Of the convolution, and of its input's gradient. `in` and `out` are the convolution's extents.
  static Reach forward(const Window& window, int axis, int64_t in, int64_t out);
  static Reach backward(const Window& window, int axis, int64_t in, int64_t out);

  // Calls `visit(run)` for runs that cover the results in [begin, end).
  template <class Visit>
  void within(int64_t begin, int64_t end, Visit visit) const {
    for (Run run : runs) {
      const auto before = [&](int64_t pixel) {
        const int64_t distance = std::max<int64_t>(pixel - run.pixel, 0);
        return pixel_step == 1 ? distance : (distance + pixel_step - 1) / pixel_step;
      };
      const int64_t skipped = before(begin);
      run.count = std::min(run.count, before(end)) - skipped;
      run.pixel += skipped * pixel_step, run.source += skipped * stride;
      if (run.count > 0) visit(run);
    }
  }

 private:
  // Adds a run that may reach beyond `sources`, cut wherever its taps inside them change.
  void add(const Run& whole, int64_t sources);
};

}  // namespace tenplug::cpu
