#include "runtime/replay.h"

#include <algorithm>

#include "runtime/device.h"
#include "tenplug/arguments.h"

namespace tenplug::cuda {
namespace {

// A graph that is launched less often than this has cost more than it saved.
constexpr uint64_t kWorthwhileCalls = 16;
constexpr size_t kSmallestGraph = 2;
constexpr int kMostRefusals = 3;

// Calls `use(steps, words)` for each command.
template <class Use>
void for_commands(std::span<const Replay::Command> commands, std::span<const uint64_t> addresses,
                  const Use& use) {
  for (const auto& [steps, operands] : commands) {
    uint64_t words[kMaxArguments];
    std::ranges::transform(operands, words, [&](Operand operand) -> uint64_t {
      return operand ? operand.word(addresses.data()) : operand.offset;
    });
    use(steps, words);
  }
}

// Making room waits for the device, which is an error during a recording. So the whole recording
// is tried again, and not the one step.
std::unique_ptr<Capture> record(Stream& stream, std::span<const Replay::Command> commands,
                                std::span<const uint64_t> addresses) {
  const auto work = [&](Stream& recorder) {
    for_commands(commands, addresses, [&](const Steps& steps, Words words) {
      for (const auto& step : steps) step->enqueue(recorder, words);
    });
  };
  return stream.device.with_room([&] { return std::make_unique<Capture>(stream, work); });
}

}  // namespace

void Replay::Track::see(uint64_t now) {
  if (now == address) return void(++stays);
  if (steady()) patience = stays - patience < kWorthwhileCalls ? 4 * patience : 1;
  address = now;
  stays = 0;
}

bool Replay::observe(Stream& stream, std::span<const uint64_t> addresses) {
  // Kernels know their stream's fault record, so on another stream every buffer starts afresh.
  const bool same_stream = std::exchange(stream_, &stream) == &stream;
  bool suit = same_stream;
  tracks_.resize(addresses.size());
  for (size_t i = 0; i < addresses.size(); ++i) {
    const bool was_steady = tracks_[i].steady();
    if (!same_stream) tracks_[i].see(0);
    tracks_[i].see(addresses[i]);
    suit &= tracks_[i].steady() == was_steady;
  }
  return suit;
}

void Replay::divide(Stream& stream, std::span<const uint64_t> addresses) {
  const auto is_fixed = [&](const Command& command) {
    return std::ranges::all_of(command.operands, [&](Operand operand) {
      return !operand || tracks_[operand.position].steady();
    });
  };
  segments_.clear();
  for (std::span rest = commands_; !rest.empty();) {
    const bool fixed = is_fixed(rest.front());
    const auto run = rest.first(std::ranges::find(rest, !fixed, is_fixed) - rest.begin());
    rest = rest.subspan(run.size());
    segments_.push_back({run, nullptr});
    if (!fixed || run.size() < kSmallestGraph || refusals_ >= kMostRefusals) continue;
    try {
      segments_.back().capture = record(stream, run, addresses);
    } catch (const std::exception&) {
      // Nothing has run. If the cause is not the recording itself, the launches will meet it too.
      ++refusals_;
    }
  }
}

void Replay::enqueue(Stream& stream, std::span<const uint64_t> addresses) {
  if (!observe(stream, addresses)) divide(stream, addresses);
  for (const auto& [commands, capture] : segments_) {
    if (capture) {
      stream.device.with_room([&] { capture->launch(); });
    } else {
      for_commands(commands, addresses,
                   [&](const Steps& steps, Words words) { enqueue_steps(steps, stream, words); });
    }
  }
}

}  // namespace tenplug::cuda
