#include "ops/multiplication.h"

#include <memory>

#include "ops/map.h"
#include "simd/panels.h"
#include "simd/rectifier.h"

namespace tenplug::cpu {
namespace {

// With more rows than this, packing at every call takes under 3% of the time (AVX2 on Zen 3), which
// is not worth a second copy of the weight.
constexpr int64_t kMostRowsToPackFor = 512;

struct Finish {
  Multiplication::Epilogue epilogue;
  Map map;
  // The length of the result's rows, if `rectify` does what the chain would. In a convolutional
  // network, starting a chain on each short piece of a row takes longer than its arithmetic.
  int64_t rectified_row = 0;

  explicit Finish(const Multiplication::Epilogue& e)
      : epilogue(e), map(Map::over_rows(e.chain.loop(), e.layouts)) {
    const Layout& out = e.layouts.back();
    const auto like_out = [&](const Layout& x) { return same_places(x, out); };
    if (!e.chain.only_rectifies() || !std::ranges::all_of(e.layouts, like_out)) return;
    for (int axis = 0; axis < out.rank(); ++axis) {
      if (out.strides[axis] == 1) rectified_row = std::max(rectified_row, out.shape[axis]);
    }
  }

  // The distance to an input that lies as the result does, such as a residual.
  int64_t beside(Operands args) const {
    const Layout& out = epilogue.layouts.back();
    const auto address = [&](int position) {
      return reinterpret_cast<intptr_t>(args.addresses[position]);
    };
    for (size_t i = 0; i < epilogue.layouts.size(); ++i) {
      const int64_t distance = address(epilogue.positions[i]) - address(epilogue.positions.back());
      const Layout& input = epilogue.layouts[i];
      if (distance && input.dtype == out.dtype && same_places(input, out)) return distance;
    }
    return 0;
  }

  void run(Operands args, const char* corner, int64_t rows, int64_t columns) const {
    if (rectified_row) {
      float* const block = reinterpret_cast<float*>(const_cast<char*>(corner));
      return rectify(block, rows, columns, rectified_row, beside(args));
    }
    char* operands[kMaxOperands];
    int count = 0;
    for (const int position : epilogue.positions) operands[count++] = args.addresses[position];
    map.run_block(operands, &epilogue.chain, corner, rows, columns);
  }
};

char* arranged(const Multiplication::Arrangement& arrangement, char* operand, char* memory) {
  if (!arrangement.bytes) return operand;
  arrangement.run(operand, memory);
  return memory;
}

}  // namespace

bool same_places(const Layout& a, const Layout& b) {
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

Kernel Multiplication::kernel(Positions at, const std::optional<Epilogue>& epilogue) const {
  if (swapped) std::swap(at.input, at.weight);
  Scratch scratch(/*position=*/at.out + 1);
  const auto for_a = scratch.add(a.bytes), for_b = scratch.add(b.bytes);
  const auto finish = epilogue ? std::make_shared<const Finish>(*epilogue) : nullptr;
  const auto run = [=, self = *this](Operands args) {
    Finished finished;
    if (finish)
      finished = {[&](auto... block) { finish->run(args, block...); }, finish->beside(args)};
    self.algorithm.run(self.product, self.dtype,
                       arranged(self.a, args.at<char>(at.input), for_a(args)),
                       arranged(self.b, args.at<char>(at.weight), for_b(args)),
                       at.bias < 0 ? nullptr : args.at<char>(at.bias), args.at<char>(at.out),
                       finish ? &finished : nullptr);
  };
  return {product.work() + (finish ? finish->map.work() : 0), run, scratch.bytes()};
}

Multiplication Multiplication::in_panels() const {
  Multiplication packing = *this;
  packing.product.b_in_panels = true;
  packing.b = {panel_bytes(product, dtype),
               [product = product, dtype = dtype](char* from, char* to) {
                 pack_panels(product, dtype, from, to);
               }};
  return packing;
}

std::optional<std::tuple<Kernel, int64_t, Multiplication>> Multiplication::packing() const {
  const bool panels_pay = !b.bytes && !swapped && is_float(dtype) &&
                          gains_from_panels(product, dtype) && product.rows() <= kMostRowsToPackFor;
  if (!panels_pay && !b.bytes) return std::nullopt;
  const Multiplication arranging = panels_pay ? in_panels() : *this;
  Multiplication packed = arranging;
  packed.b = {};
  const auto run = [b = arranging.b](Operands args) { b.run(args.at<char>(0), args.at<char>(1)); };
  return std::tuple(Kernel{arranging.b.bytes / size_of(dtype), run}, arranging.b.bytes, packed);
}

}  // namespace tenplug::cpu
