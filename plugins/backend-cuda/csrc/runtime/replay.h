// Replaying a compiled function with as few calls to the driver as its buffers allow.
//
// A CUDA graph fixes its addresses, but a replay gets its buffers anew at each call. Most of them
// stay where they were: weights, and working memory, which the allocator hands out again. So each
// run of steps that touch only such buffers becomes a graph, and the few steps between them, which
// read a new batch or write a result, are launched as they are. Nothing is copied.
//
// Those that move often go round a few places, as the allocator hands out the results of earlier
// calls again. Each such set of addresses then gets one graph for the whole replay.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "runtime/capture.h"
#include "runtime/step.h"

namespace tenplug::cuda {

class Replay {
 public:
  // One launch. The positions of its operands are buffers of the replay; without one, the offset
  // is the value itself.
  struct Command {
    Steps steps;
    std::vector<Operand> operands;
    std::vector<bool> writes;  // For each operand.
  };

  explicit Replay(std::vector<Command> commands) : commands_(std::move(commands)) {}

  std::span<const Command> commands() const { return commands_; }

  // The stream's context must be current, and the GIL held.
  void enqueue(Stream& stream, std::span<const uint64_t> addresses);

 private:
  // Where a buffer has been.
  struct Track {
    uint64_t address = 0;
    uint64_t stays = 0;     // For how many calls it has not moved.
    uint64_t patience = 1;  // How many it takes to be fixed in graphs.

    bool steady() const { return stays >= patience; }
    void see(uint64_t now);
  };

  struct Segment {
    std::span<const Command> commands;
    std::unique_ptr<Capture> capture;  // Null for commands that are launched one by one.
  };

  // One set of addresses.
  struct Round {
    int visits = 0;
    bool recent = false;  // Whether it has come up since the last sweep.
    std::unique_ptr<Capture> capture;
  };

  // Notes the buffers of a call, and whether `segments_` still suit it.
  void observe(Stream& stream, std::span<const uint64_t> addresses);
  // Returns the graph of the whole replay for these addresses, if they keep coming up.
  const Capture* whole(Stream& stream, std::span<const uint64_t> addresses);
  // Returns null if the driver refuses.
  std::unique_ptr<Capture> record(Stream& stream, std::span<const Command> commands,
                                  std::span<const uint64_t> addresses);
  void divide(Stream& stream, std::span<const uint64_t> addresses);

  const std::vector<Command> commands_;
  Stream* stream_ = nullptr;
  std::vector<Track> tracks_;
  std::vector<Segment> segments_;
  bool divided_ = false;
  std::map<std::vector<uint64_t>, Round> rounds_;
  int refusals_ = 0;
};

}  // namespace tenplug::cuda
