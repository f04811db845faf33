#include "runtime/replay.h"

#include <algorithm>

#include "runtime/device.h"

namespace tenplug::cuda {
namespace {

// A graph that is launched less often than this has cost more than it saved.
constexpr uint64_t kWorthwhileCalls = 16;
constexpr size_t kSmallestGraph = 2;
constexpr int kMostRefusals = 3;

constexpr int kVisitsToRecord = 4;
constexpr size_t kMostRounds = 64;              // That are remembered.
constexpr size_t kMostRecordedCommands = 4096;  // In the graphs of all rounds.

// Calls `use(steps, words)` for each command.
template <class Use>
void for_commands(std::span<const Replay::Command> commands, std::span<const uint64_t> addresses,
                  const Use& use) {
  std::vector<uint64_t> words;
  for (const auto& command : commands) {
    words.resize(command.operands.size());
    std::ranges::transform(command.operands, words.begin(), [&](Operand operand) -> uint64_t {
      return operand ? operand.word(addresses.data()) : operand.offset;
    });
    use(command.steps, words.data());
  }
}

}  // namespace

void Replay::Track::see(uint64_t now) {
  if (now == address) return void(++stays);
  if (steady()) patience = stays - patience < kWorthwhileCalls ? 4 * patience : 1;
  address = now;
  stays = 0;
}

void Replay::observe(Stream& stream, std::span<const uint64_t> addresses) {
  // Kernels know their stream's fault record, so on another stream every buffer starts afresh.
  const bool same_stream = std::exchange(stream_, &stream) == &stream;
  if (!same_stream) rounds_.clear();
  divided_ &= same_stream;
  tracks_.resize(addresses.size());
  for (size_t i = 0; i < addresses.size(); ++i) {
    const bool was_steady = tracks_[i].steady();
    if (!same_stream) tracks_[i].see(0);
    tracks_[i].see(addresses[i]);
    divided_ &= tracks_[i].steady() == was_steady;
  }
}

std::unique_ptr<Capture> Replay::record(Stream& stream, std::span<const Command> commands,
                                        std::span<const uint64_t> addresses) {
  if (commands.size() < kSmallestGraph || refusals_ >= kMostRefusals) return nullptr;
  const auto work = [&](Stream& recorder) {
    for_commands(commands, addresses, [&](const Steps& steps, Words words) {
      for (const auto& step : steps) step->enqueue(recorder, words);
    });
  };
  try {
    // Making room waits for the device, which is an error during a recording. So the whole
    // recording is tried again, and not the one step.
    return stream.device.with_room([&] { return std::make_unique<Capture>(stream, work); });
  } catch (const std::exception&) {
    // Nothing has run. If the cause is not the recording itself, the launches will meet it too.
    ++refusals_;
    return nullptr;
  }
}

const Capture* Replay::whole(Stream& stream, std::span<const uint64_t> addresses) {
  if (std::ranges::all_of(tracks_, &Track::steady)) return nullptr;  // One segment does as well.
  if (rounds_.size() >= kMostRounds) {
    std::erase_if(rounds_,
                  [](const auto& entry) { return !entry.second.capture || !entry.second.recent; });
    for (auto& [_, round] : rounds_) round.recent = false;
  }
  Round& round = rounds_[{addresses.begin(), addresses.end()}];
  round.recent = true;
  if (round.visits < kVisitsToRecord && ++round.visits == kVisitsToRecord) {
    const size_t graphs = std::ranges::count_if(
        rounds_, [](const auto& entry) { return entry.second.capture != nullptr; });
    if (graphs < kMostRounds / 2 && (graphs + 1) * commands_.size() <= kMostRecordedCommands) {
      round.capture = record(stream, commands_, addresses);
    }
  }
  return round.capture.get();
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
    segments_.push_back({run, fixed ? record(stream, run, addresses) : nullptr});
  }
  divided_ = true;
}

void Replay::enqueue(Stream& stream, std::span<const uint64_t> addresses) {
  observe(stream, addresses);
  if (const Capture* capture = whole(stream, addresses)) {
    return stream.device.with_room([&] { capture->launch(); });
  }
  if (!divided_) divide(stream, addresses);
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
