// Each visible device has its primary context, and no other.
#pragma once

#include <vector>

#include "api.h"

namespace standin {

struct Stream;

struct Context {
  int device = 0;    // among the visible ones
  int physical = 0;  // before CUDA_VISIBLE_DEVICES
  int architecture = 0;
  std::size_t memory = 0, used = 0;
  int protection_key = -1;
  int retained = 0;
  CUresult sticky = CUDA_SUCCESS;
  // The legacy stream is first. A destroyed stream stays until its work is done.
  std::vector<std::shared_ptr<Stream>> streams;

  CUcontext handle() { return reinterpret_cast<CUcontext>(this); }
  void check_not_ruined() const {
    if (sticky != CUDA_SUCCESS) throw Refusal{sticky};
  }
};

std::vector<Context>& contexts();
Context& context_of(CUdevice device);

// The thread's current context. Refuses if there is none, or it is destroyed or ruined.
Context& current();

}  // namespace standin
