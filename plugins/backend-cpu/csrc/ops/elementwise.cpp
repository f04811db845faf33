#include "ops/elementwise.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "ops/map.h"

namespace tenplug::cpu {
namespace {

Kernel kernel_of(Map map) {
  const int64_t work = map.work();
  return {work, [map = std::move(map)](Operands operands) { map.run(operands.addresses); }};
}

double read_float(const char* address, DType dtype) {
  return with_float(dtype,
                    [&]<class T>(T) -> double { return *reinterpret_cast<const T*>(address); });
}

}  // namespace

Kernel elementwise(std::string_view op, const std::vector<Layout>& operands) {
  const int inputs = static_cast<int>(operands.size()) - 1;
  if (std::ranges::none_of(operands, is_half, &Layout::dtype)) {
    return kernel_of(Map(find_loop(op, operands[inputs - 1].dtype), operands, inputs));
  }
  std::vector<DType> dtypes;
  std::vector<int> all;
  for (int k = 0; k < inputs; ++k) dtypes.push_back(operands[k].dtype), all.push_back(k);
  return chained(Chain(dtypes, {}, {{std::string(op), all, operands.back().dtype}}), operands);
}

Kernel chained(const Chain& chain, const std::vector<Layout>& operands) {
  const Map map(chain.loop(), operands, static_cast<int>(operands.size()) - 1);
  return {map.work(), [=](Operands args) { map.run(args.addresses, &chain); }};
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
