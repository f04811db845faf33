// The meeting of a warp's lanes in a shuffle, a vote or __syncwarp.
#pragma once

#include <cstdint>

#include "hardware.h"

namespace standin {

struct Request {
  Collective kind;
  unsigned mask;
  std::uint64_t value;
  int lane, width;
};

class Warp {
 public:
  void start(unsigned lanes) {
    live_ = lanes;
    waiting_ = 0;
  }

  // Both return the lanes that may now go on.
  unsigned arrive(unsigned lane, const Request& request);
  unsigned leave(unsigned lane) {
    live_ &= ~(1u << lane);
    return waiting_ ? meet_any() : 0;
  }

  unsigned live() const { return live_; }
  std::uint64_t result(unsigned lane) const { return results_[lane]; }

 private:
  unsigned meet(unsigned lane);
  unsigned meet_any();
  std::uint64_t answer(unsigned lane, unsigned present, unsigned votes) const;

  unsigned live_ = 0, waiting_ = 0;
  Request requests_[kWarpSize];
  std::uint64_t results_[kWarpSize];
};

}  // namespace standin
