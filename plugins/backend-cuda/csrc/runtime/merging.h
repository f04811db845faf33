// Running like kernels of a replay, such as the optimizer steps of all parameters, as one.
#pragma once

#include <functional>

#include "runtime/kernel.h"
#include "runtime/replay.h"

namespace tenplug::cuda {

// Returns the function that runs so many jobs of another at once.
using BatchOf = std::function<std::shared_ptr<Function>(const Function&, size_t jobs)>;

// Moves each command of one kernel up to an earlier one of the same, if all that lies between them
// leaves its buffers alone.
std::vector<Replay::Command> merged(std::vector<Replay::Command> commands, const BatchOf& batch_of);

}  // namespace tenplug::cuda
