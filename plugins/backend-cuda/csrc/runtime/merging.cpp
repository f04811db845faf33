#include "runtime/merging.h"

#include <algorithm>
#include <unordered_map>

namespace tenplug::cuda {
namespace {

using Group = std::vector<Replay::Command>;

// Fewer launches than this are not worth compiling a kernel for.
constexpr size_t kSmallestMerge = 4;

// Its words are those of all its commands, one after the other.
class Merged final : public Step {
 public:
  Merged(std::shared_ptr<Function> batch, Group commands)
      : batch_(std::move(batch)), commands_(std::move(commands)) {}

  const Function* kernel() const override { return batch_.get(); }

  void enqueue(Stream& stream, Words words) const override {
    std::vector<Job> jobs;
    for (const auto& command : commands_) {
      jobs.push_back({only_kernel(command.steps), words});
      words += command.operands.size();
    }
    enqueue_merged(stream, *batch_, jobs);
  }

 private:
  const std::shared_ptr<Function> batch_;
  const Group commands_;
};

// Returns groups in an order in which they can run. The commands of one are independent.
std::vector<Group> grouped(Group commands) {
  struct Uses {
    size_t read = 0, written = 0;  // How many groups there are up to the last that does so.
  };
  std::vector<Group> groups;
  std::unordered_map<int, Uses> uses;
  std::unordered_map<const Function*, size_t> latest;  // Counted in the same way.
  for (auto& command : commands) {
    const auto for_buffers = [&](auto visit) {
      for (size_t i = 0; i < command.operands.size(); ++i) {
        if (command.operands[i]) visit(uses[command.operands[i].position], command.writes[i]);
      }
    };
    size_t after = 0;
    for_buffers([&](Uses use, bool writes) {
      after = std::max({after, use.written, writes ? use.read : 0});
    });
    const KernelStep* kernel = only_kernel(command.steps);
    size_t& place = latest[kernel ? kernel->function.get() : nullptr];
    if (!kernel || place <= after) place = (groups.emplace_back(), groups.size());
    for_buffers([&](Uses& use, bool writes) {
      size_t& last = writes ? use.written : use.read;
      last = std::max(last, place);
    });
    groups[place - 1].push_back(std::move(command));
  }
  return groups;
}

}  // namespace

std::vector<Replay::Command> merged(Group commands, const BatchOf& batch_of) {
  Group result;
  for (Group& group : grouped(std::move(commands))) {
    if (group.size() < kSmallestMerge) {
      std::ranges::move(group, std::back_inserter(result));
      continue;
    }
    const Function& one = *only_kernel(group.front().steps)->function;
    const auto batch = batch_of(one, group.size());
    for_shares(*batch, one, std::span(group), [&](std::span<const Replay::Command> share) {
      Replay::Command& all = result.emplace_back();
      all.steps.push_back(std::make_shared<Merged>(batch, Group(share.begin(), share.end())));
      for (const auto& each : share)
        std::ranges::copy(each.operands, std::back_inserter(all.operands));
    });
  }
  return result;
}

}  // namespace tenplug::cuda
