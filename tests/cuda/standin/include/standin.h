// What the stand-in driver offers to the stand-ins of NVIDIA's other libraries.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <functional>
#include <string>

namespace standin {

// Counts a call. Returns 0, or the status that a test has asked this call to fail with, where
// `usual` stands in if the test named none.
int injected_failure(const char* function, int usual);

// Writes a line on stderr, to say why a call was refused.
void complain(const std::string& message);

// Returns the option that `environment(name=...)` set, or `otherwise`.
std::string option(const std::string& name, const std::string& otherwise = "");

// Gives the device of the thread's current context. Fails if there is none, or it is ruined.
CUresult current_device(int* device);

// Says whether a range lies within one live allocation that the current context can reach.
bool reachable(const void* address, std::size_t bytes);

// Queues `work` on a stream of the current context. It runs only once something waits for it, so it
// must capture by value. It may touch the memory of that device, which other host code may not.
CUresult enqueue(CUstream stream, const std::string& name, std::function<void()> work);

// For queued work: returns `address`, or faults if the range is not within one live allocation.
void* memory(const void* address, std::size_t bytes);

// For queued work: abandons it without unwinding, and ruins the context with a sticky error.
[[noreturn]] void fault(CUresult error, const std::string& why);

}  // namespace standin
