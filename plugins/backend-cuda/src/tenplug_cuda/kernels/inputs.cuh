// Any number of inputs, each of which may be a tensor or a number.
#pragma once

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
    use(read_one<T>(K, nest, place)...);
  }

  template <class U, class Nest, class Place>
  auto read_one(int k, const Nest& nest, const Place& place) const {
    if (!nest.whole(k) && numbers >> k & 1) {
      return Lanes<Wide<U>, Nest::kLanes>::all(from_bits<Wide<U>>(words[k]));
    }
    return nest.read(k, reinterpret_cast<const U*>(words[k]), place);
  }
};

}  // namespace tenplug
