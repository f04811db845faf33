#include "ops/elementwise.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <string>

#include "ops/map.h"

namespace tenplug::cpu {
namespace {

Kernel kernel_of(Map map) {
  const int64_t work = map.work();
  return {work, [map = std::move(map)](Operands operands) { map.run(operands.addresses); }};
}

Loop find_loop(std::string_view op, DType dtype) {
  if (op == "where") return where_loop(dtype);
  if (const Loop loop = comparison_loop(op, dtype); loop.run) return loop;
  return is_float(dtype) ? float_loop(op, dtype) : integer_loop(op, dtype);
}

// Runs a float32 loop on operands of which some are in half precision, converting a piece that
// fits the L1 cache at a time.
class WidenedLoop {
 public:
  WidenedLoop(Loop wide, const std::vector<Layout>& operands)
      : wide_(wide), output_(static_cast<int>(operands.size()) - 1) {
    for (int k = 0; k <= output_; ++k) {
      const DType dtype = operands[k].dtype;
      itemsizes_[k] = size_of(dtype);
      if (!is_half(dtype)) continue;
      casts_[k] =
          k < output_ ? cast_loop(dtype, DType::kFloat32) : cast_loop(DType::kFloat32, dtype);
    }
  }

  // Its constants are this object.
  Loop loop() const {
    const auto run = [](char* const* operands, int64_t count, const void* self) {
      for (int64_t first = 0; first < count; first += kPiece) {
        static_cast<const WidenedLoop*>(self)->run(operands, first,
                                                   std::min(kPiece, count - first));
      }
    };
    return {run, wide_.cost + 1};
  }

 private:
  static constexpr int64_t kPiece = 512;

  void run(char* const* operands, int64_t first, int64_t count) const {
    alignas(64) float buffers[kMaxOperands][kPiece];
    char *narrow[kMaxOperands], *wide[kMaxOperands];
    const auto convert = [&](int k, char* from, char* to) {
      char* const pair[] = {from, to};
      if (casts_[k].run) casts_[k].run(pair, count, nullptr);
    };
    for (int k = 0; k <= output_; ++k) {
      narrow[k] = operands[k] + first * itemsizes_[k];
      wide[k] = casts_[k].run ? reinterpret_cast<char*>(buffers[k]) : narrow[k];
      if (k < output_) convert(k, narrow[k], wide[k]);
    }
    wide_.run(wide, count, nullptr);
    convert(output_, wide[output_], narrow[output_]);
  }

  Loop wide_, casts_[kMaxOperands];
  int output_;
  int itemsizes_[kMaxOperands] = {};
};

double read_float(const char* address, DType dtype) {
  return with_float(dtype,
                    [&]<class T>(T) -> double { return *reinterpret_cast<const T*>(address); });
}

}  // namespace

Kernel elementwise(std::string_view op, const std::vector<Layout>& operands) {
  const int inputs = static_cast<int>(operands.size()) - 1;
  const DType dtype = operands[inputs - 1].dtype;
  const bool only_selects =
      op == "where" && operands[1].dtype == dtype && operands[3].dtype == dtype;
  const bool widens =
      !only_selects && std::any_of(operands.begin(), operands.end(),
                                   [](const Layout& x) { return is_half(x.dtype); });
  const Loop loop = find_loop(op, widens ? DType::kFloat32 : dtype);
  if (!loop.run) throw std::invalid_argument(std::string(op) + " does not take this dtype.");
  if (!widens) return kernel_of(Map(loop, operands, inputs));
  const WidenedLoop widened(loop, operands);
  const Map map(widened.loop(), operands, inputs);
  return {map.work(), [=](Operands args) { map.run(args.addresses, &widened); }};
}

Kernel convert(const Layout& from, const Layout& to) {
  if (from.dtype == to.dtype) return kernel_of(Map::copy(from, to));
  return kernel_of(Map(cast_loop(from.dtype, to.dtype), {from, to}, 1));
}

Kernel concat(const std::vector<Layout>& inputs, const Layout& out, int axis) {
  struct Part {
    Map copy;
    int64_t offset;  // In bytes, into the output.
  };
  std::vector<Part> parts;
  int64_t offset = 0;
  for (const Layout& x : inputs) {
    parts.push_back({Map::copy(x, {out.dtype, x.shape, out.strides}), offset});
    offset += x.shape[axis] * out.strides[axis] * out.itemsize();
  }
  return {out.size(), [parts = std::move(parts)](Operands args) {
            char* const joined = args.addresses[parts.size()];
            for (size_t i = 0; i < parts.size(); ++i) {
              parts[i].copy.run(args.addresses[i], joined + parts[i].offset);
            }
          }};
}

Kernel sgd_step(const std::vector<Layout>& operands, bool nesterov) {
  enum {
    kParam,
    kGrad,
    kVelocity,
    kLr,
    kStep,
    kDecay,
    kMomentum,
    kDampening,
    kNewParam,
    kNewVelocity
  };
  const DType dtype = operands[0].dtype;
  const bool with_velocity = operands.size() == 5;
  const Map map(sgd_loop(dtype, with_velocity), operands, with_velocity ? 3 : 2);
  return {map.work(), [=](Operands args) {
            char* const* at = args.addresses;
            const SgdConstants constants = {
                .lr = read_float(at[kLr], dtype),
                .weight_decay = args.scalar(kDecay),
                .momentum = args.scalar(kMomentum),
                .dampening = args.scalar(kDampening),
                .first_step = at[kStep] && read_float(at[kStep], dtype) == 1,
                .nesterov = nesterov,
            };
            char* const with[] = {at[kParam], at[kGrad], at[kVelocity], at[kNewParam],
                                  at[kNewVelocity]};
            char* const without[] = {at[kParam], at[kGrad], at[kNewParam]};
            map.run(with_velocity ? with : without, &constants);
          }};
}

Kernel adam_step(const std::vector<Layout>& operands, bool decoupled) {
  enum { kLr = 4, kStep, kBeta1, kBeta2, kEps, kDecay, kOutputs };
  const DType dtype = operands[0].dtype;
  const Map map(adam_loop(dtype), operands, 4);
  return {map.work(), [=](Operands args) {
            char* const* at = args.addresses;
            const double lr = read_float(at[kLr], dtype), step = read_float(at[kStep], dtype);
            const double beta1 = args.scalar(kBeta1), beta2 = args.scalar(kBeta2);
            const AdamConstants constants = {
                .beta1 = beta1,
                .beta2 = beta2,
                .eps = args.scalar(kEps),
                .step_size = lr / (1 - std::pow(beta1, step)),
                .unbias = 1 / std::sqrt(1 - std::pow(beta2, step)),
                .grad_decay = decoupled ? 0 : args.scalar(kDecay),
                .param_kept = decoupled ? 1 - lr * args.scalar(kDecay) : 1,
            };
            char* const arrays[] = {
                at[0], at[1], at[2], at[3], at[kOutputs], at[kOutputs + 1], at[kOutputs + 2]};
            map.run(arrays, &constants);
          }};
}

}  // namespace tenplug::cpu
