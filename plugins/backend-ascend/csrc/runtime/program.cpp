#include "runtime/program.h"

#include <algorithm>

namespace tenplug::ascend {
namespace {

struct Release {
  void operator()(Block* block) const { block->release(); }
};

using Scratch = std::unique_ptr<Block, Release>;

// One run of a program: its buffers and its numbers.
class Frame {
 public:
  Frame(const Program& program, Stream& stream, Arguments<Block> arguments)
      : stream(stream),
        ticket(stream.issue()),
        program_(program),
        arguments_(arguments),
        temporaries_(program.temporaries.size()) {
    for (const auto& argument : arguments) {
      if (!argument.block) continue;
      argument.block->notes.add(stream, ticket, argument.slot == Slot::kWritten);
    }
  }

  Stream& stream;
  const Ticket ticket;

  // The stream runs in order, so this memory may be dropped as soon as its work is queued.
  Scratch allocate(size_t bytes) {
    Scratch block(stream.device.allocate(stream, bytes));
    block->notes.add(stream, ticket, /*writes=*/true);
    return block;
  }

  // Returns the block of a buffer, and where in it the buffer starts.
  std::pair<Block*, char*> locate(size_t buffer) {
    if (buffer < arguments_.size()) return {arguments_[buffer].block, arguments_[buffer].data};
    const size_t index = buffer - arguments_.size();
    Scratch& block = temporaries_.at(index);
    if (!block) block = allocate(program_.temporaries[index]);
    return {block.get(), block->data()};
  }

  void drop(size_t buffer) { temporaries_.at(buffer - arguments_.size()).reset(); }

  Value value_of(const Number& number) const {
    if (!number.argument) return number.fixed;
    const auto& given = arguments_[*number.argument];
    if (given.slot == Slot::kDouble) return {.real = given.real};
    return {.integer = static_cast<int64_t>(given.integer)};
  }

 private:
  const Program& program_;
  const Arguments<Block> arguments_;
  std::vector<Scratch> temporaries_;
};

// The arguments of one call, whose descriptors live as long as this does.
class Descriptors {
 public:
  explicit Descriptors(Frame& frame) : frame_(frame) {}
  Descriptors(const Descriptors&) = delete;

  ~Descriptors() {
    for (const auto& [kind, made] : made_) {
      if (kind == Kind::kTensor) aclDestroyTensor(static_cast<aclTensor*>(made));
      if (kind == Kind::kTensors) aclDestroyTensorList(static_cast<aclTensorList*>(made));
      if (kind == Kind::kScalar) aclDestroyScalar(static_cast<aclScalar*>(made));
      if (kind == Kind::kIntegers) aclDestroyIntArray(static_cast<aclIntArray*>(made));
      if (kind == Kind::kFlags) aclDestroyBoolArray(static_cast<aclBoolArray*>(made));
    }
  }

  Value describe(Kind kind, const Operand& operand) {
    if (std::holds_alternative<std::monostate>(operand)) return {nullptr};
    switch (kind) {
      case Kind::kTensor:
        return {tensor(std::get<View>(operand))};
      case Kind::kTensors:
        return {tensors(std::get<std::vector<View>>(operand))};
      case Kind::kScalar: {
        // The first bytes of a 64-bit integer are the same number in a narrower type.
        const Number& number = std::get<Number>(operand);
        Value value = frame_.value_of(number);
        return {keep(kind, aclCreateScalar(&value, number.dtype), "aclCreateScalar")};
      }
      case Kind::kIntegers: {
        const auto& values = std::get<std::vector<int64_t>>(operand);
        return {keep(kind, aclCreateIntArray(values.data(), values.size()), "aclCreateIntArray")};
      }
      case Kind::kFlags: {
        const auto& values = std::get<std::vector<int64_t>>(operand);
        const auto flags = std::make_unique<bool[]>(values.size());
        std::ranges::copy(values, flags.get());
        return {keep(kind, aclCreateBoolArray(flags.get(), values.size()), "aclCreateBoolArray")};
      }
      case Kind::kText:
        return {const_cast<char*>(std::get<std::string>(operand).c_str())};
      default:
        return frame_.value_of(std::get<Number>(operand));
    }
  }

 private:
  template <class T>
  T* keep(Kind kind, T* made, const char* call) {
    if (!made) throw std::runtime_error(std::string("ascend: ") + call + " returned null.");
    made_.emplace_back(kind, made);
    return made;
  }

  // The address must be aligned, so a view is given as its whole block and an offset.
  aclTensor* tensor(const View& view) {
    const auto [block, start] = frame_.locate(view.buffer);
    const int64_t offset = (start - block->data()) / view.itemsize + view.offset;
    const int64_t storage = block->size() / view.itemsize;
    aclTensor* made =
        aclCreateTensor(view.shape.data(), view.shape.size(), view.dtype, view.strides.data(),
                        offset, view.format, &storage, 1, block->data());
    return keep(Kind::kTensor, made, "aclCreateTensor");
  }

  aclTensorList* tensors(const std::vector<View>& views) {
    std::vector<const aclTensor*> members;
    for (const View& view : views) members.push_back(tensor(view));
    aclTensorList* list = aclCreateTensorList(members.data(), members.size());
    if (list) made_.resize(made_.size() - members.size());  // A list destroys its members.
    return keep(Kind::kTensors, list, "aclCreateTensorList");
  }

  Frame& frame_;
  std::vector<std::pair<Kind, void*>> made_;
};

void run(const OperatorCall& call, Frame& frame) {
  const Operator& op = *call.op;
  Descriptors descriptors(frame);
  std::vector<Value> values;
  values.reserve(op.kinds.size());
  for (size_t i = 0; i < op.kinds.size(); ++i) {
    values.push_back(descriptors.describe(op.kinds[i], call.operands[i]));
  }

  uint64_t bytes = 0;
  aclOpExecutor* executor = nullptr;
  if (const aclnnStatus code = op.call_planner(op.planner, values.data(), &bytes, &executor)) {
    fail(code, op.name + "GetWorkspaceSize");
  }
  Scratch workspace;
  try {
    if (bytes) workspace = frame.allocate(bytes);
  } catch (...) {
    // Running an executor destroys it. Only a repeatable one can be destroyed without.
    if (aclSetAclOpExecutorRepeatable(executor) == ACL_SUCCESS) aclDestroyAclOpExecutor(executor);
    throw;
  }
  void* memory = workspace ? workspace->data() : nullptr;
  check(op.runner(memory, bytes, executor, frame.stream.handle), op.name.c_str());
}

void run(const IndexCheck& check, Frame& frame) {
  frame.stream.index_checks.add(frame.ticket, check.range, frame.locate(check.buffer).second);
}

}  // namespace

// A launch starts again from its first step, since an operator that failed may have changed a
// temporary. Its inputs are as they were: one that is also the output is written last of all.
void Program::enqueue(Stream& stream, Arguments<Block> arguments) const {
  stream.device.making_room([&] {
    stream.context.bind();
    stream.context.set_deterministic(deterministic);
    Frame frame(*this, stream, arguments);
    for (const Step& step : steps) {
      std::visit([&](const auto& work) { run(work, frame); }, step.work);
      for (size_t buffer : step.last_uses) frame.drop(buffer);
    }
  });
}

}  // namespace tenplug::ascend
