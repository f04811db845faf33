// Every elementwise op: `out = Formula::of(inputs...)`, in any layouts.
#pragma once

#include "inputs.cuh"
#include "launch.cuh"

namespace tenplug {

template <class Formula, class Nest, class Out, class... In>
struct Map {
  Nest nest;  // Over the inputs, then the output.
  Inputs<In...> inputs;
  Out* out;

  void operator()(Grid grid) const {
    constexpr int kOut = sizeof...(In);
    grid.for_threads(nest.count, [&](int64 item) {
      const auto place = nest.locate(item);
      inputs.read(nest, place, [&](const auto&... x) {
        nest.write(kOut, out, place, [&](int lane) { return Formula::of(x[lane]...); });
      });
    });
  }
};

// The formula of a copy, a cast and a fill.
struct Identity {
  static auto of(auto x) { return x; }
};

}  // namespace tenplug
