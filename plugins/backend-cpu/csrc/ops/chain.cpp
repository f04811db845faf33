#include "ops/chain.h"

#include <algorithm>
#include <span>
#include <stdexcept>

#include "layout/nest.h"
#include "simd/copy_tile.h"

namespace tenplug::cpu {
namespace {

// Long enough to hide the call of a loop, short enough that a dozen arrays stay in the L1 cache.
constexpr int kLongestBlock = 2 * kWholeAccumulators;
constexpr int kTemporaryBytes = 16 << 10;
constexpr int kCacheLine = 64;

// From this length on, operands are taken to come from beyond the L2 cache.
constexpr int64_t kShortestStream = 1 << 14;

bool rectifies(const std::vector<DType>& inputs, const std::vector<Chain::Term>& terms) {
  const int count = inputs.size();
  if (count > 2 || std::ssize(terms) != count) return false;
  if (inputs.front() != DType::kFloat32 || inputs.back() != DType::kFloat32) return false;
  const auto& [first, operands, dtype] = terms.front();
  if (count == 1) return first == "relu";
  const auto& [second, sum, result] = terms.back();
  return first == "add" && operands[0] != operands[1] && second == "relu" && sum[0] == count;
}

}  // namespace

Loop find_loop(std::string_view op, DType dtype) {
  Loop loop = op == "where" ? where_loop(dtype) : comparison_loop(op, dtype);
  if (!loop.run) loop = is_float(dtype) ? float_loop(op, dtype) : integer_loop(op, dtype);
  if (!loop.run) throw std::invalid_argument(std::string(op) + " does not take this dtype.");
  return loop;
}

// Spells out the conversions of half precision, and then gives each value its memory.
class Chain::Compiler {
 public:
  Compiler(const std::vector<DType>& inputs, const std::vector<Number>& numbers,
           const std::vector<Term>& terms)
      : inputs_(inputs.size()), numbers_(numbers) {
    std::vector<int> named;
    for (const DType dtype : inputs) named.push_back(add_value(dtype));
    for (const auto& [dtype, number] : numbers) named.push_back(add_value(dtype));
    for (auto [op, operands, dtype] : terms) {
      for (int& operand : operands) operand = named.at(operand);
      named.push_back(apply(op, std::move(operands), dtype));
    }
  }

  void compile(Chain& chain) {
    int widest = 1;
    for (const Value& value : values_) widest = std::max(widest, size_of(value.dtype));
    const int fitting = kTemporaryBytes / widest / std::max(assign_temporaries(), 1);
    if (fitting == 0) throw std::invalid_argument("the chain has too many live values.");
    chain.block_ = kLongestBlock;
    while (chain.block_ > fitting) chain.block_ /= 2;
    pitch_ = chain.block_ * widest;

    for (int i = 0; i < inputs_; ++i) chain.itemsizes_.push_back(size_of(values_[i].dtype));
    chain.itemsizes_.push_back(size_of(values_.back().dtype));
    chain.numbers_.resize(numbers_.size() * pitch_ / kCacheLine + 1);
    for (size_t i = 0; i < numbers_.size(); ++i) {
      repeat(numbers_[i], reinterpret_cast<char*>(chain.numbers_.data()) + i * pitch_,
             chain.block_);
    }

    for (auto first = calls_.begin(), last = first; first != calls_.end(); first = last) {
      for (++last; last != calls_.end() && joins(*first, *last);) ++last;
      chain.stages_.push_back(stage_of({first, last}));
    }
    for (const Call& call : calls_) chain.cost_ += call.loop.cost;
  }

 private:
  struct Value {
    DType dtype;
    int widened = -1;  // The same in float32, once an op has needed it.
    int reads = 0, last_reader = -1;
    int temporary = -1;
  };

  struct Call {
    Loop loop;
    std::vector<int> operands;
    std::optional<Move::Code> code;

    int result() const { return operands.back(); }
  };

  int add_value(DType dtype) {
    values_.push_back({dtype});
    return values_.size() - 1;
  }

  int call(Loop loop, std::vector<int> operands, DType result, std::string_view op = {}) {
    if (operands.size() >= Instruction().operands.size()) {
      throw std::invalid_argument("an elementwise op has too many inputs.");
    }
    for (const int input : operands) {
      ++values_[input].reads;
      values_[input].last_reader = calls_.size();
    }
    operands.push_back(add_value(result));
    const auto code = is_float(result) ? Move::code_of(op) : std::nullopt;
    return calls_.emplace_back(Call{loop, std::move(operands), code}).result();
  }

  int cast(int value, DType to) { return call(cast_loop(values_[value].dtype, to), {value}, to); }

  int widened(int value) {
    if (!is_half(values_[value].dtype)) return value;
    if (values_[value].widened >= 0) return values_[value].widened;
    const int wide = cast(value, DType::kFloat32);
    return values_[value].widened = wide;
  }

  int apply(std::string_view op, std::vector<int> operands, DType result) {
    if (op == "cast" || op == "copy") return cast(operands.at(0), result);
    const auto dtype = [&](size_t k) { return values_[operands.at(k)].dtype; };
    if (op == "where" && dtype(1) == result && dtype(2) == result) {
      return call(where_loop(result), std::move(operands), result);
    }
    for (int& operand : operands) operand = widened(operand);
    const Loop loop = find_loop(op, dtype(operands.size() - 1));
    if (!is_half(result)) return call(loop, std::move(operands), result, op);
    return cast(call(loop, std::move(operands), DType::kFloat32), result);
  }

  // Returns how many there are. A result may replace an input only if it is just as wide.
  int assign_temporaries() {
    std::vector<int> holders;
    for (int position = 0; position + 1 < static_cast<int>(calls_.size()); ++position) {
      const int result = calls_[position].result();
      const auto is_free = [&](int holder) {
        const Value& old = values_[holder];
        const bool as_wide = size_of(old.dtype) == size_of(values_[result].dtype);
        return old.last_reader < position || (old.last_reader == position && as_wide);
      };
      auto found = std::find_if(holders.begin(), holders.end(), is_free);
      if (found == holders.end()) found = holders.insert(found, result);
      *found = result;
      values_[result].temporary = found - holders.begin();
    }
    return holders.size();
  }

  Address address(int value) const {
    if (value < inputs_) return {value, 0};
    if (value == calls_.back().result()) return {inputs_, 0};
    if (values_[value].temporary < 0) return {inputs_ + 1, (value - inputs_) * pitch_};
    return {inputs_ + 2, values_[value].temporary * pitch_};
  }

  bool joins(const Call& a, const Call& b) const {
    return a.code && b.code && values_[a.result()].dtype == values_[b.result()].dtype;
  }

  Stage stage_of(std::span<const Call> calls) const {
    Stage stage = {{}, {}, values_[calls[0].result()].dtype};
    for (const Call& call : calls) {
      Instruction& instruction = stage.instructions.emplace_back(Instruction{call.loop.run, {}});
      for (size_t k = 0; k < call.operands.size(); ++k) {
        instruction.operands[k] = address(call.operands[k]);
      }
    }
    if (calls.size() > 1) stage.moves = moves_of(calls);
    return stage;
  }

  std::vector<Move> moves_of(std::span<const Call> calls) const {
    std::vector<Move> moves;
    int held = -1;
    for (const Call& call : calls) {
      // An op of one input has it as both.
      const int first = call.operands[0], second = call.operands.end()[-2];
      const bool taken = first == held || second == held;
      if (held >= 0 && values_[held].reads > taken) moves.push_back({Move::kStore, address(held)});
      if (!taken) moves.push_back({Move::kLoad, address(held = first)});
      moves.push_back(first == held ? Move{*call.code, address(second)}
                                    : Move{Move::swapped(*call.code), address(first)});
      held = call.result();
    }
    moves.push_back({Move::kStore, address(held)});
    for (Move& move : moves) move.number = move.operand.base == inputs_ + 1;
    for (int base = 0; base <= inputs_; ++base) {
      const auto touches = [&](const Move& move) { return move.operand.base == base; };
      const auto first = std::ranges::find_if(moves, touches);
      if (first != moves.end()) first->prefetches = true;
    }
    moves.push_back({Move::kEnd});
    return moves;
  }

  static void repeat(Number number, char* to, int count) {
    auto& [dtype, value] = number;
    alignas(8) char element[8];
    char* const from = std::visit([](auto& x) { return reinterpret_cast<char*>(&x); }, value);
    char* const operands[] = {from, element};
    cast_loop(value.index() == 0 ? DType::kUInt64 : DType::kFloat64, dtype).run(operands, 1, {});
    copy_tile({element, 0, 0}, {to, 0, size_of(dtype)}, 1, count, size_of(dtype));
  }

  const int inputs_;
  int pitch_ = 0;  // The bytes of a number or a temporary.
  const std::vector<Number>& numbers_;
  std::vector<Value> values_;
  std::vector<Call> calls_;
};

Chain::Chain(const std::vector<DType>& inputs, const std::vector<Number>& numbers,
             const std::vector<Term>& terms) {
  if (terms.empty() || inputs.size() >= kMaxOperands) {
    throw std::invalid_argument("the chain has no ops, or too many inputs.");
  }
  Compiler(inputs, numbers, terms).compile(*this);
  only_rectifies_ = numbers.empty() && rectifies(inputs, terms);
}

Loop Chain::loop() const {
  const auto run = [](char* const* operands, int64_t count, const void* self) {
    static_cast<const Chain*>(self)->run(operands, count);
  };
  return {run, cost_};
}

inline void Chain::Stage::run(char* const* bases, int64_t count) const {
  const int64_t done = moves.empty() ? 0 : accumulate(dtype, moves.data(), bases, count);
  if (done == count) return;
  const int64_t skipped = done ? done * size_of(dtype) : 0;
  for (const auto& [run, at] : instructions) {
    char* const arrays[] = {at[0].among(bases) + skipped, at[1].among(bases) + skipped,
                            at[2].among(bases) + skipped, at[3].among(bases) + skipped};
    run(arrays, count - done, nullptr);
  }
}

void Chain::run(char* const* operands, int64_t count) const {
  alignas(kCacheLine) char temporaries[kTemporaryBytes];
  const int arrays = itemsizes_.size();
  char* bases[kMaxOperands + 2];
  bases[arrays] = const_cast<char*>(numbers_.data()->bytes);
  bases[arrays + 1] = temporaries;
  // Few stages touch memory. So that it is not idle in the others, each asks for its share of the
  // next block.
  const bool prefetches = count >= kShortestStream && stages_.size() > 1;
  const int share = prefetches ? (block_ - 1) / stages_.size() + 1 : 0;

  for (int64_t first = 0; first < count; first += block_) {
    const int64_t length = std::min<int64_t>(block_, count - first);
    for (int k = 0; k < arrays; ++k) bases[k] = operands[k] + first * itemsizes_[k];
    int ahead = block_;
    for (const Stage& stage : stages_) {
      for (int k = 0; share && k < arrays; ++k) {
        const int end = (ahead + share) * itemsizes_[k];
        for (int at = ahead * itemsizes_[k]; at < end; at += kCacheLine) {
          __builtin_prefetch(bases[k] + at);
        }
      }
      ahead += share;
      stage.run(bases, length);
    }
  }
}

}  // namespace tenplug::cpu
