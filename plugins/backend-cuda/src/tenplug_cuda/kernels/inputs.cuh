// Any number of inputs, each of which may be a tensor or a number.
#pragma once

#include "lanes.cuh"
#include "nest.cuh"

namespace tenplug {

template <int... K>
struct Indices {};
template <int N, int... K>
struct Counting : Counting<N - 1, N - 1, K...> {};
template <int... K>
struct Counting<0, K...> : Indices<K...> {};

// They are the first tensors of the nest that they are read by.
template <class... T>
struct Inputs {
  static constexpr int kCount = sizeof...(T);

  uint64 numbers;  // Bit k is set if word k is a value of `Wide<T>`, and not an address.
  uint64 words[kCount];

  // Calls `use` with the lanes of each input.
  template <class Nest, class Place, class Use>
  void read(const Nest& nest, const Place& place, Use use) const {
    read_each(nest, place, use, Counting<kCount>());
  }

 private:
  template <class Nest, class Place, class Use, int... K>
  void read_each(const Nest& nest, const Place& place, Use use, Indices<K...>) const {
    use(read_one<T, Nest::kLanes>(K, place[K], nest.step(K), place.lanes)...);
  }

  template <class U, int L>
  Lanes<Wide<U>, L> read_one(int k, int64 offset, int64 step, int count) const {
    if (numbers >> k & 1) return Lanes<Wide<U>, L>::all(from_bits<Wide<U>>(words[k]));
    return load<L>(reinterpret_cast<const U*>(words[k]) + offset, step, count);
  }
};

}  // namespace tenplug
