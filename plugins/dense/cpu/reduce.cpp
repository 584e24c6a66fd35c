// Sums, maxima and Softmax, along rows or down columns.
#include <cmath>

#include "cpu/loops.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/reduce.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include "cpu/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::dense::HWY_NAMESPACE {
namespace {

template <bool IsMax>
struct Combiner {
  static constexpr float kStart = IsMax ? -INFINITY : 0;

  /// A maximum passes over a NaN in `more`.
  static HWY_INLINE Vector combine(Vector sum, Vector more) { return IsMax ? atLeast(sum, more) : hn::Add(sum, more); }

  /// Of `count` vectors that are `stride` apart. Sums are taken in pieces, so that their error grows slowly.
  static HWY_INLINE Vector ofVectors(const float* from, int64_t count, int64_t stride, int64_t lanes) {
    constexpr int64_t kPiece = 256;
    Vector total = splat(kStart);
    for (int64_t first = 0; first < count; first += kPiece) {
      const int64_t end = std::min(first + kPiece, count);
      Vector sums[4];
      FERRULE_EACH (k, 4) sums[k] = splat(kStart);
      int64_t i = first;
      for (; i + 4 <= end; i += 4) {
        FERRULE_EACH (k, 4) sums[k] = combine(sums[k], load(from + (i + k) * stride, lanes));
      }
      for (; i < end; ++i) sums[0] = combine(sums[0], load(from + i * stride, lanes));
      total = combine(total, combine(combine(sums[0], sums[1]), combine(sums[2], sums[3])));
    }
    return total;
  }

  static HWY_INLINE float ofRow(const float* from, int64_t count) {
    const int64_t whole = count / kLanes;
    const Vector rest = hn::LoadNOr(splat(kStart), Floats(), from + whole * kLanes, count - whole * kLanes);
    const Vector all = combine(ofVectors(from, whole, kLanes, kLanes), rest);
    return IsMax ? hn::ReduceMax(Floats(), all) : hn::ReduceSum(Floats(), all);
  }

  /// `to[column]` is of that column in `rows` rows. Rows that are near each other are read together.
  static void ofColumns(const float* from, int64_t rows, int64_t stride, int64_t columns, float* to) {
    const int64_t band = std::clamp<int64_t>(8192 / std::max<int64_t>(stride, 1), 16, 256);
    for (int64_t row = 0; row < rows; row += band) {
      for (int64_t column = 0; column < columns; column += kLanes) {
        const int64_t lanes = columns - column;
        const Vector more = ofVectors(from + row * stride + column, std::min(band, rows - row), stride, lanes);
        store(row == 0 ? more : combine(load(to + column, lanes), more), to + column, lanes);
      }
    }
  }
};

template <bool IsMax>
void reduceRows(const plugin::Call& call, const StridedLoop& loop, float divisor) {
  const int64_t length = loop.columns().size;
  const int64_t rows = loop.count() / length;
  const int64_t tasks = tasksFor(call, rows, loop.count() / 8 + rows * 30);
  call.parallelFor(tasks, [&](int64_t task, int /*worker*/) HWY_ATTR {
    const Share share(rows, tasks, task);
    for (int64_t row = share.first; row < share.end; ++row) {
      const StridedLoop::Offsets offsets = loop.offsetsOf(row, 1);
      call.output(0).data<float>()[offsets[1]] =
          Combiner<IsMax>::ofRow(call.input(0).data<float>() + offsets[0], length) / divisor;
    }
  });
}

/// Where there are few outputs, each worker takes the rows that it is likely to have written itself.
template <bool IsMax>
void reduceColumns(const plugin::Call& call, const StridedLoop& loop, float divisor) {
  const int64_t rows = loop.rows().size;
  const int64_t columns = loop.columns().size;
  const int64_t sheets = loop.count() / rows / columns;
  const int64_t workers = std::min<int64_t>(tasksFor(call, INT64_MAX, loop.count() / 8), call.workers());
  const int64_t parts = std::min(rows, ceilDiv(workers, sheets));
  auto* partial = call.workspace<float>();
  const int64_t tasks = std::min(sheets * parts, workers == 1 ? 1 : 4 * workers);
  call.parallelFor(tasks, [&](int64_t task, int /*worker*/) HWY_ATTR {
    const Share share(sheets * parts, tasks, task);
    for (int64_t i = share.first; i < share.end; ++i) {
      const Share part(rows, parts, i % parts);
      const int64_t stride = loop.rows().strides[0];
      const float* from = call.input(0).data<float>() + loop.offsetsOf(i / parts, 2)[0] + part.first * stride;
      Combiner<IsMax>::ofColumns(from, part.size(), stride, columns, partial + i * columns);
    }
  });
  for (int64_t sheet = 0; sheet < sheets; ++sheet) {
    float* to = call.output(0).data<float>() + loop.offsetsOf(sheet, 2)[1];
    for (int64_t column = 0; column < columns; column += kLanes) {
      const Vector total =
          Combiner<IsMax>::ofVectors(partial + sheet * parts * columns + column, parts, columns, columns - column);
      store(hn::Div(total, splat(divisor)), to + column, columns - column);
    }
  }
}

bool reduceStridedHere(const plugin::Call& call, Reducer reducer, StridedLoop& loop) {
  if (loop.count() == 0) return false;
  loop.simplify();
  const int64_t length = loop.count() / call.output(0).count();
  const float divisor = reducer == Reducer::kMean ? static_cast<float>(length) : 1;
  const auto isReduced = [&](const StridedLoop::Axis& axis) { return axis.strides[1] == 0 && axis.size == length; };
  if (loop.columns().strides[0] != 1) return false;
  if (isReduced(loop.columns())) {
    (reducer == Reducer::kMax ? reduceRows<true> : reduceRows<false>)(call, loop, divisor);
    return true;
  }
  if (isReduced(loop.rows()) && loop.columns().strides[1] == 1) {
    (reducer == Reducer::kMax ? reduceColumns<true> : reduceColumns<false>)(call, loop, divisor);
    return true;
  }
  return false;
}

/// Of a row in each lane, whose elements are `stride` apart.
HWY_INLINE void softmaxOfLanes(const float* from, float* to, int64_t length, int64_t stride, int64_t lanes) {
  const Vector most = Combiner<true>::ofVectors(from, length, stride, lanes);
  Vector sum = zeros();
  for (int64_t i = 0; i < length * stride; i += stride) {
    const Vector power = exponential(hn::Sub(load(from + i, lanes), most));
    store(power, to + i, lanes);
    sum = hn::Add(sum, power);
  }
  const Vector scale = hn::Div(splat(1), sum);
  for (int64_t i = 0; i < length * stride; i += stride) store(hn::Mul(load(to + i, lanes), scale), to + i, lanes);
}

void softmaxOfRow(const float* from, float* to, int64_t length) {
  const Vector most = splat(Combiner<true>::ofRow(from, length));
  for (int64_t i = 0; i < length; i += kLanes) {
    const Vector x = hn::IfThenElseZero(hn::FirstN(Floats(), length - i), hn::Sub(load(from + i, length - i), most));
    store(exponential(x), to + i, length - i);
  }
  const Vector scale = splat(1 / Combiner<false>::ofRow(to, length));
  for (int64_t i = 0; i < length; i += kLanes) store(hn::Mul(load(to + i, length - i), scale), to + i, length - i);
}

constexpr int64_t kLongestShortRow = 48;

/// At most kLanes rows, which are turned so that each is in a lane.
void softmaxOfShortRows(const float* from, float* to, int64_t rows, int64_t length) {
  HWY_ALIGN float turned[kLongestShortRow * kLanes];
  copyBlock({from, 1, length}, {turned, kLanes, 1}, length, rows);
  softmaxOfLanes(turned, turned, length, kLanes, rows);
  copyBlock({turned, 1, kLanes}, {to, length, 1}, rows, length);
}

void softmaxOfRowsHere(const plugin::Call& call, int64_t outer, int64_t length, int64_t inner) {
  if (outer * length * inner == 0) return;
  const auto* x = call.input(0).data<float>();
  auto* y = call.output(0).data<float>();
  const bool isShort = inner == 1 && length <= kLongestShortRow && outer >= 4;
  const int64_t across = ceilDiv(inner, kLanes);
  const int64_t pieces = isShort ? ceilDiv(outer, kLanes) : outer * across;
  const int64_t tasks = tasksFor(call, pieces, outer * length * inner * (isShort ? 2 : 1));
  call.parallelFor(tasks, [&](int64_t task, int /*worker*/) HWY_ATTR {
    const Share share(pieces, tasks, task);
    for (int64_t piece = share.first; piece < share.end; ++piece) {
      const int64_t at = isShort ? piece * kLanes * length : piece / across * length * inner + piece % across * kLanes;
      if (isShort) {
        softmaxOfShortRows(x + at, y + at, std::min(kLanes, outer - piece * kLanes), length);
      } else if (inner == 1) {
        softmaxOfRow(x + at, y + at, length);
      } else {
        softmaxOfLanes(x + at, y + at, length, inner, inner - piece % across * kLanes);
      }
    }
  });
}

}  // namespace
}  // namespace ferrule::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::dense {

HWY_EXPORT(reduceStridedHere);
HWY_EXPORT(softmaxOfRowsHere);

bool reduceStrided(const plugin::Call& call, Reducer reducer, StridedLoop& loop) {
  return HWY_DYNAMIC_DISPATCH(reduceStridedHere)(call, reducer, loop);
}

void softmaxOfRows(const plugin::Call& call, int64_t outer, int64_t length, int64_t inner) {
  HWY_DYNAMIC_DISPATCH(softmaxOfRowsHere)(call, outer, length, inner);
}

}  // namespace ferrule::dense
#endif
