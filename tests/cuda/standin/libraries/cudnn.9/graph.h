// cuDNN's descriptors, and the graphs that are made of them.
#pragma once

#include <cudnn_graph.h>

#include <cstring>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "elements.h"

namespace standin::cudnn {

using Name = cudnnBackendAttributeName_t;
using Sizes = std::vector<int64_t>;

// Thrown to make the call that is in progress fail.
struct Refusal {
  cudnnStatus_t status;
  std::string why;
};

inline void require(bool condition, const char* why,
                    cudnnStatus_t status = CUDNN_STATUS_BAD_PARAM) {
  if (!condition) throw Refusal{status, why};
}

// A descriptor keeps copies of those that it is given.
struct Descriptor {
  cudnnBackendDescriptorType_t kind;
  bool finalized = false;
  std::map<Name, std::vector<char>> values;
  std::map<Name, std::vector<std::shared_ptr<const Descriptor>>> parts;

  bool has(Name name) const { return values.contains(name) || parts.contains(name); }

  template <class T>
  std::vector<T> list(Name name) const {
    require(values.contains(name), "an attribute was not set");
    const auto& bytes = values.at(name);
    std::vector<T> items(bytes.size() / sizeof(T));
    require(bytes.size() % sizeof(T) == 0 && items.size(), "an attribute has the wrong type");
    std::memcpy(items.data(), bytes.data(), bytes.size());
    return items;
  }

  template <class T>
  T one(Name name) const {
    return list<T>(name)[0];
  }

  const Descriptor& part(Name name) const {
    require(parts.contains(name), "a descriptor was not set");
    return *parts.at(name).at(0);
  }
};

struct Tensor {
  explicit Tensor(const Descriptor& descriptor);

  int64_t uid, alignment;
  Element element;
  Sizes shape, strides;
  bool is_virtual, by_value;

  int64_t count() const;
  int64_t span_bytes() const;
};

// An operation's tensors. Those of a convolution are its two inputs in the order x, w, y.
struct Operation {
  explicit Operation(std::shared_ptr<const Descriptor> descriptor);

  std::shared_ptr<const Descriptor> descriptor;
  std::vector<Tensor> inputs;
  Tensor output;

  cudnnBackendDescriptorType_t kind() const { return descriptor->kind; }
  bool is_convolution() const;
};

struct Convolution {
  explicit Convolution(const Operation& operation);

  Tensor x, w, y;
  Sizes stride, padding, dilation;
  int64_t groups;
};

struct Engine {
  std::vector<cudnnBackendNumericalNote_t> notes;
  bool compiles;

  bool has(cudnnBackendNumericalNote_t note) const { return std::ranges::count(notes, note); }
};

inline constexpr int64_t kWorkspaceBytes = 1000;

std::vector<Operation> operations_of(const Descriptor& graph);

// Returns the engines that can run a graph, the most careless first.
std::vector<Engine> engines_for(const std::vector<Operation>& graph);

// The tensors of one run.
struct Pack {
  std::map<int64_t, void*> addresses;
  std::map<int64_t, double> numbers;  // Those that are passed by value.
  void* workspace;
};

void evaluate(const std::vector<Operation>& graph, const Engine& engine, const Pack& pack);

}  // namespace standin::cudnn
