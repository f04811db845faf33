#include "warps.h"

#include <bit>

#include "api.h"

namespace standin {

unsigned Warp::arrive(unsigned lane, const Request& request) {
  if (!(request.mask >> lane & 1)) {
    fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "a lane is not in the mask of its own warp function");
  }
  if (request.width > kWarpSize || !std::has_single_bit(unsigned(request.width))) {
    fault(CUDA_ERROR_LAUNCH_FAILED, "the width of a shuffle is not a power of two up to 32");
  }
  requests_[lane] = request;
  waiting_ |= 1u << lane;
  return meet(lane);
}

// Every lane in the mask that has not ended must call the same function with the same mask.
unsigned Warp::meet(unsigned lane) {
  const Request& own = requests_[lane];
  const unsigned present = own.mask & live_;
  if (present & ~waiting_) return 0;
  unsigned votes = 0;
  for (unsigned rest = present; rest; rest &= rest - 1) {
    const Request& other = requests_[std::countr_zero(rest)];
    if (other.kind != own.kind || other.mask != own.mask) return 0;
    if (other.value) votes |= rest & -rest;
  }
  for (unsigned rest = present; rest; rest &= rest - 1) {
    results_[std::countr_zero(rest)] = answer(std::countr_zero(rest), present, votes);
  }
  waiting_ &= ~present;
  return present;
}

unsigned Warp::meet_any() {
  unsigned released = 0;
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    if (waiting_ >> lane & 1) released |= meet(lane);
  }
  return released;
}

std::uint64_t Warp::answer(unsigned lane, unsigned present, unsigned votes) const {
  const Request& request = requests_[lane];
  const int first = lane & -request.width, last = first + request.width - 1;
  const int operand = request.lane & (kWarpSize - 1);
  int source = lane;
  switch (request.kind) {
    case Collective::kSync:
    case Collective::kBallot:
      return votes;
    case Collective::kAll:
      return votes == present;
    case Collective::kAny:
      return votes != 0;
    case Collective::kShuffle:
      source = first + operand % request.width;
      break;
    case Collective::kUp:
      if (source - operand >= first) source -= operand;
      break;
    case Collective::kDown:
      if (source + operand <= last) source += operand;
      break;
    case Collective::kXor:
      if ((source ^ operand) <= last) source ^= operand;
      break;
  }
  // What is read from a lane that takes no part is undefined.
  return present >> source & 1 ? requests_[source].value : ~std::uint64_t{0};
}

}  // namespace standin
