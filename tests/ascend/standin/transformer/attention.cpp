// Flash attention, without dropout, prefixes or the band and prefix modes.
#include <algorithm>
#include <cfloat>
#include <cmath>

#include "base/op.h"

namespace cann {
namespace {

// Each softmax statistic is repeated to fill 32 bytes.
constexpr int64_t kCopies = 8;
constexpr int64_t kCompressedMaskSide = 2048;
constexpr int64_t kZeroMaskedRows = 2;  // A value of innerPrecise.

enum SparseMode { kMaskAndBand, kMaskAlone, kCausalFromTop, kCausalFromBottom };

struct Settings {
  const aclTensor *shift, *drop_mask, *padding_mask, *mask;
  const aclIntArray* prefix;
  double scale, keep_probability;
  int64_t before, after, heads;
  const char* layout;
  int64_t precision, sparse_mode;
};

// Any of the layouts as (batch, head, sequence, depth). A packed one has heads of `depth`.
Tensor by_head(const Tensor& tensor, const std::string& layout, int64_t depth) {
  tensor.ranked(layout.size(), layout.size());
  if (layout == "BNSD") return tensor;
  Tensor view = layout == "SBH" ? tensor.swapped(0, 1) : tensor;
  if (layout != "BSND") {
    CHECK(depth > 0 && view.shape[2] % depth == 0, "%s does not split into heads", tensor.name);
    view.shape = {view.shape[0], view.shape[1], view.shape[2] / depth, depth};
    view.strides.insert(view.strides.begin() + 2, view.strides[2] * depth);
  }
  return view.swapped(1, 2);
}

void check_within(const char* what, int64_t value, int64_t most) {
  CHECK(value >= 1 && value <= most, "%s is %ld, but must be in [1, %ld]", what, value, most);
}

Floats transposed(const Floats& matrix, int64_t rows, int64_t columns) {
  Floats result(matrix.size());
  transpose(matrix.data(), result.data(), rows, columns);
  return result;
}

Floats times(const Floats& a, const Floats& b, int64_t m, int64_t k, int64_t n) {
  Floats c(m * n);
  multiply_add(a.data(), b.data(), c.data(), m, k, n);
  return c;
}

Tensor head_of(const Tensor& tensor, int64_t batch, int64_t head) {
  return tensor.sliced(0, batch, 1).sliced(1, head, 1);
}

struct Attention {
  Attention(Op& op, const aclTensor* query, const aclTensor* key, const aclTensor* value,
            const Settings& settings)
      : settings(settings), layout(settings.layout ? settings.layout : "") {
    CHECK(layout == "BSH" || layout == "SBH" || layout == "BSND" || layout == "BNSD",
          "inputLayout cannot be '%s'", layout.c_str());
    CHECK(!settings.drop_mask && !settings.padding_mask && !settings.prefix &&
              settings.keep_probability == 1,
          "dropout, padding masks and prefixes are not played");
    CHECK(settings.precision >= 0 && settings.precision <= 2, "innerPrecise must be 0, 1 or 2");
    check_within("headNum", settings.heads, 256);
    const Tensor packed = op.input("query", query, kCoreFloats).ranked(3, 4);
    q = by_head(packed, layout, packed.shape[2] / settings.heads);
    k = by_head(op.input("key", key, q.dtype), layout, depth = q.shape[3]);
    batches = q.shape[0], queries = q.shape[2], keys = k.shape[2];
    CHECK(q.shape[1] == settings.heads, "headNum is %ld, but query has %ld heads", settings.heads,
          q.shape[1]);
    CHECK(k.shape[1] > 0 && settings.heads % k.shape[1] == 0,
          "the heads of key do not divide headNum");
    const Tensor values = op.input("value", value, q.dtype).ranked(3, 4);
    v = by_head(values, layout, values.shape[2] / k.shape[1]);
    k.shaped({batches, k.shape[1], keys, depth});
    v.shaped({batches, k.shape[1], keys, value_depth = v.shape[3]});
    check_within("the batch size", batches, 2 << 20);
    check_within("the length of query", queries, 1 << 20);
    check_within("the length of key", keys, 1 << 20);
    check_within("the head size", depth, 768);
    check_within("the head size of value", value_depth, depth);
    read_shift(op);
    read_mask(op);
  }

  void read_shift(Op& op) {
    shift = op.optional_input("realShiftOptional", settings.shift, q.dtype).ranked(4, 4);
    if (!shift) return;
    if (shift.shape != Shape{batches, settings.heads, 1, keys}) {
      shift.shaped({shift.shape[0] == 1 ? 1 : batches, settings.heads, queries, keys});
    }
    shift = shift.broadcast_to({batches, settings.heads, queries, keys});
  }

  // Without a mask, the sparse mode and the band count for nothing.
  void read_mask(Op& op) {
    CHECK(settings.sparse_mode >= kMaskAndBand && settings.sparse_mode <= kCausalFromBottom,
          "sparseMode %ld is not played", settings.sparse_mode);
    mask = op.optional_input("attenMaskOptional", settings.mask, kBool | kU8);
    if (!mask) return;
    if (settings.sparse_mode >= kCausalFromTop) {
      mask.shaped({kCompressedMaskSide, kCompressedMaskSide});
      return;
    }
    if (mask.shape != Shape{queries, keys} && mask.shape != Shape{1, 1, queries, keys}) {
      mask.ranked(4, 4).shaped({batches, mask.shape[1] == 1 ? 1 : settings.heads, queries, keys});
    }
    mask = mask.broadcast_to({batches, settings.heads, queries, keys});
  }

  // Nonzero where a query does not see a key.
  Integers hidden(int64_t batch, int64_t head) const {
    if (!mask) return Integers(queries * keys);
    if (settings.sparse_mode >= kCausalFromTop) return hidden_by_triangle();
    Integers marks = load<int64_t>(head_of(mask, batch, head));
    for (int64_t i = 0; settings.sparse_mode == kMaskAndBand && i < queries * keys; ++i) {
      const int64_t ahead = i % keys - i / keys;
      REQUIRE(marks[i] || (ahead <= settings.after && -ahead <= settings.before), kCoreFault,
              "the mask shows a key that preTokens and nextTokens leave out");
    }
    return marks;
  }

  // Reads the compressed mask, which has ones above its diagonal, along its first row and column.
  Integers hidden_by_triangle() const {
    const Integers above = load<int64_t>(mask.sliced(0, 0, 1));
    const Integers below = load<int64_t>(mask.sliced(1, 0, 1));
    const int64_t lead = settings.sparse_mode == kCausalFromBottom ? keys - queries : 0;
    Integers marks(queries * keys);
    for (int64_t i = 0; i < queries * keys; ++i) {
      const int64_t ahead = i % keys - i / keys - lead;
      marks[i] = (ahead > 0 ? above : below)[std::min(std::abs(ahead), kCompressedMaskSide - 1)];
    }
    return marks;
  }

  // A hidden score is the lowest float, so a row that is wholly hidden attends to every key alike,
  // unless the op was told of such rows or can foresee them.
  Floats scores(int64_t batch, int64_t head, const Floats& query, const Floats& key) const {
    Floats values = times(query, transposed(key, keys, depth), queries, depth, keys);
    const Floats shifts = shift ? load<float>(head_of(shift, batch, head)) : Floats(values.size());
    const Integers marks = hidden(batch, head);
    const bool foreseen = settings.precision == kZeroMaskedRows || !spoiling() ||
                          settings.sparse_mode == kCausalFromBottom;
    for (size_t i = 0; i < values.size(); ++i) {
      const float lowest = foreseen ? -INFINITY : -FLT_MAX;
      values[i] = marks[i] ? lowest : (values[i] + shifts[i]) * float(settings.scale);
    }
    return values;
  }

  Tensor like_result(const Tensor& tensor) const {
    return by_head(tensor, layout, value_depth)
        .shaped({batches, settings.heads, queries, value_depth});
  }
  Shape statistics_shape() const { return {batches, settings.heads, queries, kCopies}; }
  int64_t group_size() const { return settings.heads / k.shape[1]; }

  Settings settings;
  std::string layout;
  Tensor q, k, v, shift, mask;
  int64_t batches, queries, keys, depth, value_depth;
};

void attend(const Attention& in, int64_t batch, int64_t head, const Tensor& maxima,
            const Tensor& sums, const Tensor& out) {
  const int64_t shared = head / in.group_size();
  Floats weights = in.scores(batch, head, load<float>(head_of(in.q, batch, head)),
                             load<float>(head_of(in.k, batch, shared)));
  Floats tops, totals;
  for (auto row = weights.begin(); row < weights.end(); row += in.keys) {
    const float top = std::max(*std::max_element(row, row + in.keys), -FLT_MAX);
    double total = 0;
    for (int64_t i = 0; i < in.keys; ++i) total += row[i] = std::exp(row[i] - top);
    if (total == 0) total = 1;
    for (int64_t i = 0; i < in.keys; ++i) row[i] /= total;
    tops.insert(tops.end(), kCopies, top);
    totals.insert(totals.end(), kCopies, total);
  }
  const Floats values = load<float>(head_of(in.v, batch, shared));
  store(head_of(out, batch, head), times(weights, values, in.queries, in.keys, in.value_depth));
  store(head_of(maxima, batch, head), tops);
  store(head_of(sums, batch, head), totals);
}

struct Backward {
  Tensor dy, maxima, sums, out, dq, dk, dv;
};

// For the heads that share one head of keys and values. It trusts what the forward pass saved.
void attend_backward(const Attention& in, const Backward& pass, int64_t batch, int64_t shared) {
  const int64_t queries = in.queries, keys = in.keys, depth = in.depth, width = in.value_depth;
  const Floats key = load<float>(head_of(in.k, batch, shared));
  const Floats values = transposed(load<float>(head_of(in.v, batch, shared)), keys, width);
  Floats dk(key.size()), dv(values.size());
  for (int64_t head = shared * in.group_size(); head < (shared + 1) * in.group_size(); ++head) {
    const auto own = [&](const Tensor& tensor) {
      return load<float>(head_of(tensor, batch, head));
    };
    const Floats query = own(in.q), dy = own(pass.dy), out = own(pass.out);
    const Floats tops = own(pass.maxima), totals = own(pass.sums);
    Floats weights = in.scores(batch, head, query, key);
    Floats grads = times(dy, values, queries, width, keys);
    for (int64_t row = 0; row < queries; ++row) {
      double along = 0;
      for (int64_t i = row * width; i < (row + 1) * width; ++i) along += double(dy[i]) * out[i];
      for (int64_t i = row * keys; i < (row + 1) * keys; ++i) {
        weights[i] = std::exp(weights[i] - tops[row * kCopies]) / totals[row * kCopies];
        grads[i] = weights[i] * (grads[i] - along) * in.settings.scale;
      }
    }
    store(head_of(pass.dq, batch, head), times(grads, key, queries, keys, depth));
    multiply_add(transposed(grads, queries, keys).data(), query.data(), dk.data(), keys, queries,
                 depth);
    multiply_add(transposed(weights, queries, keys).data(), dy.data(), dv.data(), keys, queries,
                 width);
  }
  store(head_of(pass.dk, batch, shared), dk);
  store(head_of(pass.dv, batch, shared), dv);
}

}  // namespace

ACLNN(FlashAttentionScore, const aclTensor* query, const aclTensor* key, const aclTensor* value,
      const aclTensor* realShiftOptional, const aclTensor* dropMaskOptional,
      const aclTensor* paddingMaskOptional, const aclTensor* attenMaskOptional,
      const aclIntArray* prefixOptional, double scaleValue, double keepProb, int64_t preTokens,
      int64_t nextTokens, int64_t headNum, char* inputLayout, int64_t innerPrecise,
      int64_t sparseMode, const aclTensor* softmaxMaxOut, const aclTensor* softmaxSumOut,
      const aclTensor* /*softmaxOutOut*/, const aclTensor* attentionOutOut) {
  const Attention in(op, query, key, value,
                     {realShiftOptional, dropMaskOptional, paddingMaskOptional, attenMaskOptional,
                      prefixOptional, scaleValue, keepProb, preTokens, nextTokens, headNum,
                      inputLayout, innerPrecise, sparseMode});
  const Tensor maxima =
      op.output("softmaxMaxOut", softmaxMaxOut, kF32).shaped(in.statistics_shape());
  const Tensor sums = op.output("softmaxSumOut", softmaxSumOut, kF32).shaped(maxima.shape);
  const Tensor out = in.like_result(op.output("attentionOutOut", attentionOutOut, in.q.dtype));
  return [=] {
    for (int64_t batch = 0; batch < in.batches; ++batch) {
      for (int64_t head = 0; head < headNum; ++head) attend(in, batch, head, maxima, sums, out);
    }
  };
}

ACLNN(FlashAttentionScoreGrad, const aclTensor* query, const aclTensor* keyIn,
      const aclTensor* value, const aclTensor* dy, const aclTensor* pseShiftOptional,
      const aclTensor* dropMaskOptional, const aclTensor* paddingMaskOptional,
      const aclTensor* attenMaskOptional, const aclTensor* softmaxMaxOptional,
      const aclTensor* softmaxSumOptional, const aclTensor* /*softmaxInOptional*/,
      const aclTensor* attentionInOptional, const aclIntArray* prefixOptional, double scaleValue,
      double keepProb, int64_t preTokens, int64_t nextTokens, int64_t headNum, char* inputLayout,
      int64_t innerPrecise, int64_t sparseMode, const aclTensor* dqOut, const aclTensor* dkOut,
      const aclTensor* dvOut, const aclTensor* /*dpseOut*/) {
  const Attention in(op, query, keyIn, value,
                     {pseShiftOptional, dropMaskOptional, paddingMaskOptional, attenMaskOptional,
                      prefixOptional, scaleValue, keepProb, preTokens, nextTokens, headNum,
                      inputLayout, innerPrecise, sparseMode});
  const DType dtype = in.q.dtype;
  const auto gradient_of = [&](const Tensor& of, const char* name, const aclTensor* handle) {
    return Tensor(by_head(op.output(name, handle, dtype), in.layout, of.shape[3]).shaped(of.shape));
  };
  const Backward pass{
      in.like_result(op.input("dy", dy, dtype)),
      op.input("softmaxMaxOptional", softmaxMaxOptional, kF32).shaped(in.statistics_shape()),
      op.input("softmaxSumOptional", softmaxSumOptional, kF32).shaped(in.statistics_shape()),
      in.like_result(op.input("attentionInOptional", attentionInOptional, dtype)),
      gradient_of(in.q, "dqOut", dqOut),
      gradient_of(in.k, "dkOut", dkOut),
      gradient_of(in.v, "dvOut", dvOut)};
  return [=] {
    for (int64_t batch = 0; batch < in.batches; ++batch) {
      for (int64_t head = 0; head < in.k.shape[1]; ++head) attend_backward(in, pass, batch, head);
    }
  };
}

}  // namespace cann
