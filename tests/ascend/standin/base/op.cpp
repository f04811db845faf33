#include "base/op.h"

#include <algorithm>

#include "runtime/memory.h"

namespace cann {
namespace {

// Made-up sizes. The odd one shows a client that rounds it down.
constexpr uint64_t kScratchBytes = 4100, kMostStagedBytes = 1 << 20;

struct Span {
  const char *begin, *end;
  bool meets(const Span& other) const { return begin < other.end && other.begin < end; }
};

Span span_of(const Tensor& tensor) {
  int64_t last = tensor.offset;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    last += (tensor.shape[axis] - 1) * tensor.strides[axis];
  }
  const int width = width_of(tensor.dtype);
  return {tensor.storage + tensor.offset * width, tensor.storage + (last + 1) * width};
}

bool same_view(const Tensor& one, const Tensor& other) {
  if (span_of(one).begin != span_of(other).begin || one.dtype != other.dtype) return false;
  if (one.shape != other.shape) return false;
  for (int axis = 0; axis < one.rank(); ++axis) {
    if (one.shape[axis] != 1 && one.strides[axis] != other.strides[axis]) return false;
  }
  return true;
}

// Exact, so that interleaved views of one storage pass.
bool share_bytes(const Tensor& one, const Tensor& other) {
  if (one.size() == 0 || other.size() == 0) return false;
  const Span span = span_of(one);
  if (!span.meets(span_of(other))) return false;
  std::vector<char> taken(span.end - span.begin);
  bool shared = false;
  for (const Tensor* tensor : {&one, &other}) {
    const int width = width_of(tensor->dtype);
    for_each_run(*tensor, [&](int64_t offset, int64_t length, int64_t stride) {
      for (int64_t i = 0; i < length * width; ++i) {
        const size_t at =
            tensor->storage - span.begin + (offset + i / width * stride) * width + i % width;
        if (tensor == &one) taken[at] = true;
        if (tensor == &other && at < taken.size() && taken[at]) shared = true;
      }
    });
  }
  return shared;
}

struct Block {
  const char* name;
  const char* start;
  size_t bytes;
};

// A block that begins within another is the same storage described anew, which is harmless.
void check_padding(const std::vector<Block>& blocks, const Device& device, int status) {
  for (const Block& block : blocks) {
    contents(&device, block.start, block.bytes, block.name, status);
    REQUIRE(uintptr_t(block.start) % kBlockAlignment == 0, status,
            "the storage of %s does not start at a multiple of 64 bytes", block.name);
    for (const Block& next : blocks) {
      const size_t distance = next.start - block.start;
      REQUIRE(distance < block.bytes || distance >= padded(block.bytes), status,
              "%s lies in the padding of %s, whose %zu bytes need a block of %zu", next.name,
              block.name, block.bytes, padded(block.bytes));
    }
  }
}

}  // namespace

template <class Kind>
const Kind& Op::read(const char* name, const void* handle) {
  handles_.emplace_back(name, handle);
  return described<Kind>(name, handle);
}

Tensor Op::read_tensor(const char* name, const aclTensor* handle, DTypes dtypes, Format format) {
  Tensor tensor = read<Tensor>(name, handle);
  tensor.name = name;
  CHECK(tensor.format == format, "%s has the format %d, but must have %d", name, tensor.format,
        format);
  return tensor.typed(dtypes).ranked(0, kMostAxes);
}

Tensor Op::input(const char* name, const aclTensor* handle, DTypes dtypes, Format format) {
  return inputs_.emplace_back(read_tensor(name, handle, dtypes, format));
}

Tensor Op::output(const char* name, const aclTensor* handle, DTypes dtypes, Format format) {
  return outputs_.emplace_back(read_tensor(name, handle, dtypes, format));
}

Tensor Op::optional_input(const char* name, const aclTensor* handle, DTypes dtypes) {
  return handle ? input(name, handle, dtypes) : Tensor();
}

Tensor Op::optional_output(const char* name, const aclTensor* handle, DTypes dtypes) {
  return handle ? output(name, handle, dtypes) : Tensor();
}

std::vector<Tensor> Op::input_list(const char* name, const aclTensorList* handle, DTypes dtypes) {
  std::vector<Tensor> tensors;
  for (const aclTensor* member : read<TensorList>(name, handle).members) {
    tensors.push_back(input(name, member, dtypes));
  }
  return tensors;
}

Scalar Op::scalar(const char* name, const aclScalar* handle, DTypes dtypes) {
  const Scalar scalar = read<Scalar>(name, handle);
  CHECK(dtypes.has(scalar.dtype), "%s cannot be %s", name, name_of(scalar.dtype));
  return scalar;
}

Shape Op::integers(const char* name, const aclIntArray* handle) {
  return read<IntArray>(name, handle).values;
}

Shape Op::output_mask(const aclBoolArray* handle) {
  const Shape mask = read<BoolArray>("outputMask", handle).values;
  CHECK(mask.size() == 3, "outputMask has %zu entries, but must have 3", mask.size());
  return mask;
}

uint64_t Op::workspace_bytes() const {
  uint64_t staged = 0;
  for (const auto* tensors : {&inputs_, &outputs_}) {
    for (const Tensor& tensor : *tensors) {
      if (!tensor.is_contiguous()) staged += tensor.size() * width_of(tensor.dtype);
    }
  }
  return std::min(staged, kMostStagedBytes) + (elementwise_ ? 0 : kScratchBytes);
}

void Op::check_aliasing() const {
  for (const Tensor& out : outputs_) {
    for (int axis = 0; axis < out.rank() && out.size() > 0; ++axis) {
      CHECK(out.shape[axis] == 1 || out.strides[axis] != 0, "%s is a broadcast view", out.name);
    }
    for (const Tensor& other : outputs_) {
      CHECK(&other == &out || !share_bytes(out, other), "%s overlaps %s", out.name, other.name);
    }
    for (const Tensor& in : inputs_) {
      if ((elementwise_ || in.name == in_place_) && same_view(out, in)) continue;
      CHECK(!share_bytes(out, in), "%s overlaps %s", out.name, in.name);
    }
  }
}

void Op::check_descriptors_live() const {
  for (const auto& [name, handle] : handles_) {
    CHECK(descriptor_at(handle), "%s was destroyed between the two phases", name);
  }
}

void Op::check_memory(const Device& device, const void* workspace, uint64_t bytes,
                      int status) const {
  const Block scratch{"the workspace", static_cast<const char*>(workspace), bytes};
  std::vector<Block> blocks(bytes > 0, scratch);
  for (const auto* tensors : {&inputs_, &outputs_}) {
    for (const Tensor& tensor : *tensors) {
      if (tensor.size() == 0) continue;
      blocks.push_back({tensor.name, tensor.storage, tensor.storage_bytes});
      REQUIRE(bytes == 0 || !span_of(tensor).meets({scratch.start, scratch.start + bytes}), status,
              "the workspace overlaps %s", tensor.name);
    }
  }
  check_padding(blocks, device, status);
}

Format channels_first(const char* name, const aclTensor* handle) {
  static constexpr Format kByRank[] = {kND, kND, kNC, kNCL, kNCHW, kNCDHW, kND};
  return kByRank[std::min(described<Tensor>(name, handle).rank(), 6)];
}

}  // namespace cann
