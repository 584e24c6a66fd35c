// Attention, with a query in each lane. So the keys and values are read where they lie, Softmax needs no sum across a
// vector, and only the scores of a few keys exist at a time: each further block rescales the sums so far.
#include "attention/attention_codes.h"
#include "cpu/matrices.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/attention.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include "cpu/strided-product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::dense::HWY_NAMESPACE {
namespace {

/// e^(x - shift) in place, for x up to that. What is too small to count is 0, since products with subnormal numbers are
/// slow.
template <int Count>
HWY_INLINE void toWeights(Vector (&x)[Count], Vector shift) {
  FERRULE_EACH (i, Count) {
    const Vector power = hn::Mul(hn::Sub(x[i], shift), splat(kLog2OfE));
    x[i] = hn::IfThenElse(hn::Lt(power, splat(-100)), splat(-INFINITY), power);
  }
  powersOfTwo(x);
}

template <class Element>
Block<Element> blockOf(const Matrix& matrix, int64_t offset) {
  return {static_cast<Element*>(matrix.data) + offset, matrix.rowStride, matrix.columnStride};
}

template <class Element>
Block<Element> transposed(Block<Element> block, int64_t row, int64_t column) {
  return {block.at(row, column), block.columnStride, block.rowStride};
}

/// A head's rows are too far apart for the processor to foresee.
template <class Float>
HWY_INLINE void fetch(Block<Float> block, Share rows, int64_t columns) {
  for (int64_t row = rows.first; block.columnStride == 1 && row < rows.end; ++row) {
    for (int64_t column = 0; column < columns; column += kBlock) __builtin_prefetch(block.at(row, column), 0, 2);
  }
}

/// Up to kPanelWidth queries of one element of the stack.
class QueryPanel {
 public:
  QueryPanel(const AttentionWork& work, int64_t matrix, Share queries, float* scratch)
      : work_(work),
        offsets_(work.stack.offsetsOf(matrix, 0)),
        queries_(queries),
        vectors_(ceilDiv(queries.size(), kLanes)),
        k_(blockOf<const float>(work.k, offsets_[AttentionWork::kK])),
        v_(blockOf<const float>(work.v, offsets_[AttentionWork::kV])),
        q_(takePanel(scratch, work.depth)),
        sums_(takePanel(scratch, work.valueDepth)),
        scores_(takePanel(scratch, kKeysAtOnce)),
        mask_(takePanel(scratch, kKeysAtOnce)),
        truths_(scratch) {}

  void run() {
    const int64_t length = work_.lengths != nullptr
                               ? std::clamp<int64_t>(work_.lengths[offsets_[AttentionWork::kLengths]], 0, INT32_MAX)
                               : work_.keys;
    position_ = queries_.first + (work_.lengths != nullptr ? length - work_.queries : work_.firstPosition);
    const int64_t first = std::max<int64_t>(position_ - work_.before, 0);
    const int64_t count = std::min({position_ + queries_.size() + work_.after, length, work_.keys}) - first;
    loadQueries();
    fetch(results(), {0, queries_.size()}, work_.valueDepth);
    fillRun(-INFINITY, most_, kPanelWidth);
    fillRun(0, totals_, kPanelWidth);
    const int64_t blocks = ceilDiv(count, kKeysAtOnce);
    for (int64_t block = 0; block < blocks; ++block) {
      const Share own(count, blocks, block);
      const Share keys(first + own.first, first + own.end);
      fetch(k_, keys, work_.depth);
      multiplyStrided(
          {scores_, {k_.at(keys.first, 0), k_.rowStride, k_.columnStride}, q_, keys.size(), work_.depth, vectors_});
      applyMasks(keys);
      fetch(v_, keys, work_.valueDepth);
      for (int64_t vector = 0; vector < vectors_; ++vector) weigh(vector, keys.size());
      multiplyStrided({sums_, transposed(v_, keys.first, 0), scores_, work_.valueDepth, keys.size(), vectors_, kLanes,
                       block > 0 ? carry_ : nullptr});
    }
    if (blocks <= 0) return writeZeros();
    write({first, first + count});
  }

 private:
  static VectorRows takePanel(float*& scratch, int64_t rows) {
    return VectorRows::panel(std::exchange(scratch, scratch + (rows + 1) * kMostPanel), rows);
  }

  /// Sets each vector of the first `count` rows to `function(it, row, vector)`.
  template <class Function>
  HWY_INLINE void update(VectorRows rows, int64_t count, const Function& function) const {
    for (int64_t vector = 0; vector < vectors_; ++vector) {
      float* at = rows.at(0, vector);
      HWY_UNROLL(4)
      for (int64_t row = 0; row < count; ++row, at += kBlock) store(function(load(at), row, vector), at);
    }
  }

  void loadQueries() const {
    if (work_.depth == 0) return;
    q_.fill(transposed(blockOf<const float>(work_.q, offsets_[AttentionWork::kQ]), queries_.first, 0), work_.depth,
            queries_.size());
    const Vector scale = splat(work_.scale);
    update(q_, work_.depth,
           [&](Vector q, int64_t /*row*/, int64_t /*vector*/) FERRULE_INLINED { return hn::Mul(q, scale); });
  }

  /// A row for each key, and a column for each query. A bool becomes 0 or 1.
  Block<const float> maskOf(Share keys) const {
    const int64_t offset = offsets_[AttentionWork::kMask];
    if (work_.masking == kAddedMask)
      return transposed(blockOf<const float>(work_.mask, offset), queries_.first, keys.first);
    const auto mask = blockOf<const uint8_t>(work_.mask, offset);
    for (int64_t row = 0; row < (mask.rowStride == 0 ? 1 : queries_.size()); ++row) {
      const uint8_t* from = mask.at(queries_.first + row, keys.first);
      float* to = truths_ + row * kKeysAtOnce;
      int64_t key = 0;
      for (; mask.columnStride == 1 && key + kLanes <= keys.size(); key += kLanes) {
        const auto bytes = hn::LoadU(hn::Rebind<uint8_t, Floats>(), from + key);
        store(hn::ConvertTo(Floats(), hn::PromoteTo(Ints32(), bytes)), to + key);
      }
      for (; key < keys.size(); ++key) to[key] = from[key * mask.columnStride];
    }
    return {truths_, 1, mask.rowStride == 0 ? 0 : kKeysAtOnce};
  }

  /// `maskAt(key, vector)` gives the mask for those scores.
  template <class MaskAt>
  HWY_INLINE void applyMask(int64_t keys, const MaskAt& maskAt) const {
    if (work_.masking == kAddedMask)
      return update(scores_, keys, [&](Vector score, int64_t key, int64_t vector) FERRULE_INLINED {
        return hn::Add(score, maskAt(key, vector));
      });
    const Vector fill = splat(work_.fill);
    const auto keepsFalse = hn::FirstN(Floats(), work_.masking == kKeepsWhereFalse ? kLanes : 0);
    update(scores_, keys, [&](Vector score, int64_t key, int64_t vector) FERRULE_INLINED {
      return hn::IfThenElse(hn::Xor(hn::Eq(maskAt(key, vector), zeros()), keepsFalse), fill, score);
    });
  }

  void applyMasks(Share keys) const {
    const auto change = [&](const auto& function) FERRULE_INLINED { update(scores_, keys.size(), function); };
    if (work_.cap != 0) {
      const Vector cap = splat(work_.cap);
      change([&](Vector score, int64_t /*key*/, int64_t /*vector*/)
                 FERRULE_INLINED { return hn::Mul(hyperbolicTangent(hn::Div(score, cap)), cap); });
    }
    if (work_.masking != kNoMask) {
      const Block<const float> given = maskOf(keys);
      if (given.columnStride == 0) {
        applyMask(keys.size(),
                  [&](int64_t key, int64_t /*vector*/) FERRULE_INLINED { return splat(*given.at(key, 0)); });
      } else {
        const VectorRows mask = mask_;
        mask.fill(given, keys.size(), queries_.size());
        applyMask(keys.size(), [&](int64_t key, int64_t vector) FERRULE_INLINED { return load(mask.at(key, vector)); });
      }
    }
    // The query in lane 0 sees the keys from `least` to `most`, counted from this block's first.
    const int64_t least = position_ - work_.before - keys.first;
    const int64_t most = position_ + work_.after - keys.first;
    if (least + queries_.size() <= 1 && most + 1 >= keys.size()) return;
    const auto near = [](int64_t key) FERRULE_INLINED { return splat(static_cast<float>(key)); };
    change([&](Vector score, int64_t key, int64_t vector) FERRULE_INLINED {
      const Vector seen = hn::Sub(near(key - vector * kLanes), hn::Iota(Floats(), 0));
      return hn::IfThenElse(hn::Or(hn::Lt(seen, near(least)), hn::Gt(seen, near(most))), splat(-INFINITY), score);
    });
  }

  /// Turns scores into weights, of which the largest so far is 1.
  void weigh(int64_t vector, int64_t keys) {
    float* const first = scores_.at(0, vector);
    float* const end = first + keys * kBlock;
    const int64_t lane = vector * kLanes;
    const Vector before = load(most_ + lane);
    Vector maxima[4];
    FERRULE_EACH (i, 4) maxima[i] = before;
    const float* next = first;
    for (; next + 4 * kBlock <= end; next += 4 * kBlock) {
      FERRULE_EACH (i, 4) maxima[i] = atLeast(maxima[i], load(next + i * kBlock));
    }
    for (; next != end; next += kBlock) maxima[0] = atLeast(maxima[0], load(next));
    const Vector most = atLeast(atLeast(maxima[0], maxima[1]), atLeast(maxima[2], maxima[3]));
    store(most, most_ + lane);

    // Until a query meets a key that it may see, all of its weights are 0.
    const Vector shift = hn::IfThenZeroElse(hn::Eq(most, splat(-INFINITY)), most);
    Vector totals[]{zeros(), zeros()};
    changeAbreast(first, keys, kBlock, [&]<int Count>(Vector(&scores)[Count]) FERRULE_INLINED {
      toWeights(scores, shift);
      FERRULE_EACH (i, Count) totals[i % 2] = hn::Add(totals[i % 2], scores[i]);
    });
    Vector carry[]{before};
    toWeights(carry, shift);
    store(carry[0], carry_ + lane);
    store(hn::MulAdd(load(totals_ + lane), carry[0], hn::Add(totals[0], totals[1])), totals_ + lane);
  }

  Block<float> results() const {
    const Block<float> y = blockOf<float>(work_.y, offsets_[AttentionWork::kY]);
    return {y.at(queries_.first, 0), y.rowStride, y.columnStride};
  }

  void writeZeros() const {
    constexpr float kZero = 0;
    copyBlock({&kZero, 0, 0}, results(), queries_.size(), work_.valueDepth);
  }

  void write(Share keys) {
    for (int64_t lane = 0; lane < vectors_ * kLanes; lane += kLanes) {
      const Vector total = load(totals_ + lane);
      const Vector inverse = hn::Div(splat(1), total);
      store(work_.zeros != kNeverZero ? hn::IfThenZeroElse(hn::Eq(total, zeros()), inverse) : inverse, carry_ + lane);
    }
    update(sums_, work_.valueDepth, [&](Vector sum, int64_t /*row*/, int64_t vector) FERRULE_INLINED {
      return hn::Mul(sum, load(carry_ + vector * kLanes));
    });
    const Block<float> y = results();
    for (int64_t query = 0; query < queries_.size(); query += kBlock)
      copyBlock({sums_.at(0, query / kLanes), 1, kBlock}, {y.at(query, 0), y.rowStride, y.columnStride},
                std::min(kBlock, queries_.size() - query), work_.valueDepth);
    for (int64_t query = 0; work_.zeros == kZeroIfNan && query < queries_.size(); ++query) {
      if (std::isnan(totals_[query])) weighWithZeros(keys, y.at(query, 0));
    }
  }

  /// A value that is not finite still shows.
  void weighWithZeros(Share keys, float* y) const {
    for (int64_t i = 0; i < work_.valueDepth; ++i) {
      float sum = 0;
      for (int64_t key = keys.first; key < keys.end; ++key) sum += 0 * *v_.at(key, i);
      y[i * work_.y.columnStride] = sum;
    }
  }

  const AttentionWork& work_;
  StridedLoop::Offsets offsets_;
  Share queries_;
  int64_t vectors_;
  int64_t position_ = 0;  ///< That of the first query among the keys.
  Block<const float> k_;
  Block<const float> v_;
  VectorRows q_;
  VectorRows sums_;
  VectorRows scores_;
  VectorRows mask_;
  float* truths_;
  float most_[kPanelWidth] = {};
  float totals_[kPanelWidth] = {};
  float carry_[kPanelWidth] = {};
};

void attendHere(const plugin::Call& call, const AttentionWork& work) {
  const int64_t matrices = work.stack.count();
  if (matrices * work.queries * work.valueDepth == 0) return;
  const int64_t vectors = ceilDiv(work.queries, kLanes);
  const int64_t panels =
      std::min(vectors, std::max(ceilDiv(vectors, kPanelVectors), ceilDiv(call.workers(), matrices)));
  const int64_t cycles = matrices * vectors * (work.keys + 16) * (work.depth + work.valueDepth + 16) / 2;
  const int64_t tasks = tasksFor(call, matrices * panels, cycles);
  const int64_t scratchBytes = attentionScratchFor(work.depth, work.valueDepth);
  call.parallelFor(tasks, [&](int64_t task, int worker) {
    auto* scratch = reinterpret_cast<float*>(call.workspace() + worker * scratchBytes);
    const Share share(matrices * panels, tasks, task);
    for (int64_t piece = share.first; piece < share.end; ++piece) {
      const Share own(vectors, panels, piece % panels);
      QueryPanel(work, piece / panels, {own.first * kLanes, std::min(own.end * kLanes, work.queries)}, scratch).run();
    }
  });
}

}  // namespace
}  // namespace ferrule::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::dense {

HWY_EXPORT(attendHere);

void attend(const plugin::Call& call, const AttentionWork& work) {
  HWY_DYNAMIC_DISPATCH(attendHere)(call, work);
}

}  // namespace ferrule::dense
#endif
