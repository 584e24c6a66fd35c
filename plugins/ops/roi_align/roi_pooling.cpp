#include "roi_pooling.hpp"

#include <algorithm>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "roi_align/roi_pooling.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ferrule::ops::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Applies four terms at `count` places. A source is `sourceStride` floats from the next; place i is `placeOf(i)`
/// pixels further on.
template <int64_t Depth, bool Adds, class PlaceOf>
HWY_INLINE void applyTerms(const RoiTerms& terms, const float* from, int64_t sourceStride, int64_t count,
                           const PlaceOf& placeOf, float* HWY_RESTRICT to, int64_t toStride) {
  const hn::CappedTag<float, Depth> tag;
  const auto source = [&](int i) { return from + terms.source[i] * sourceStride; };
  const float* sources[]{source(0), source(1), source(2), source(3)};
  const auto first = hn::Set(tag, terms.weight[0]);
  const auto second = hn::Set(tag, terms.weight[1]);
  const auto third = hn::Set(tag, terms.weight[2]);
  const auto fourth = hn::Set(tag, terms.weight[3]);
  for (int64_t i = 0; i < count; ++i, to += toStride) {
    const int64_t place = placeOf(i) * Depth;
    HWY_UNROLL(4)
    for (size_t c = 0; c < Depth; c += hn::MaxLanes(tag)) {
      auto sum = hn::Load(tag, sources[0] + place + c);
      sum = Adds ? hn::MulAdd(first, sum, hn::Load(tag, to + c)) : hn::Mul(first, sum);
      sum = hn::MulAdd(second, hn::Load(tag, sources[1] + place + c), sum);
      sum = hn::MulAdd(third, hn::Load(tag, sources[2] + place + c), sum);
      hn::Store(hn::MulAdd(fourth, hn::Load(tag, sources[3] + place + c), sum), tag, to + c);
    }
  }
}

template <int64_t Depth, class PlaceOf>
HWY_INLINE void filter(std::span<const RoiTerms> all, const float* from, int64_t sourceStride, int64_t count,
                       const PlaceOf& placeOf, float* to, int64_t binStride, int64_t toStride) {
  int32_t bin = -1;
  for (const RoiTerms& terms : all) {
    float* target = to + terms.bin * binStride;
    if (terms.bin == bin) {
      applyTerms<Depth, true>(terms, from, sourceStride, count, placeOf, target, toStride);
    } else {
      applyTerms<Depth, false>(terms, from, sourceStride, count, placeOf, target, toStride);
    }
    bin = terms.bin;
  }
}

template <int64_t Depth>
void poolAverage(const RoiPlan& plan, const RoiStyle& style, const float* slice, float* rows, float* bins) {
  const int64_t rowStride = style.outputWidth * Depth;
  const int64_t rowCount = std::ssize(plan.rowStarts);
  if (plan.hasEmptyBins) {
    std::fill_n(rows, rowCount * rowStride, 0.0F);
    std::fill_n(bins, style.outputHeight * rowStride, 0.0F);
  }
  const auto rowStart = [starts = plan.rowStarts.data()](int64_t row) { return int64_t{starts[row]}; };
  filter<Depth>(plan.across, slice, Depth, rowCount, rowStart, rows, Depth, rowStride);
  const auto itself = [](int64_t column) { return column; };
  filter<Depth>(plan.down, rows, rowStride, style.outputWidth, itself, bins, rowStride, Depth);
}

/// Raises a row of bins to what one row of samples has. Each bin's columns end with one that is -1.
template <int64_t Depth, bool TakesCorners>
HWY_INLINE void raiseRow(const float* top, const float* bottom, const Neighbours& row, const Neighbours* column,
                         int count, float* bins) {
  const hn::CappedTag<float, Depth> tag;
  constexpr size_t kStep = hn::MaxLanes(tag);
  for (int bin = 0; bin < count; ++bin, ++column, bins += Depth) {
    for (; column->low >= 0; ++column) {
      const auto topLeft = hn::Set(tag, row.lowWeight * column->lowWeight);
      const auto topRight = hn::Set(tag, row.lowWeight * column->highWeight);
      const auto bottomLeft = hn::Set(tag, row.highWeight * column->lowWeight);
      const auto bottomRight = hn::Set(tag, row.highWeight * column->highWeight);
      const int64_t left = column->low * Depth;
      const int64_t right = column->high * Depth;
      HWY_UNROLL(4)
      for (size_t c = 0; c < Depth; c += kStep) {
        const auto a = hn::Mul(topLeft, hn::Load(tag, top + left + c));
        const auto b = hn::Mul(topRight, hn::Load(tag, top + right + c));
        const auto d = hn::Mul(bottomLeft, hn::Load(tag, bottom + left + c));
        const auto e = hn::Mul(bottomRight, hn::Load(tag, bottom + right + c));
        const auto best = hn::Load(tag, bins + c);
        hn::Store(TakesCorners ? hn::Max(e, hn::Max(d, hn::Max(b, hn::Max(a, best))))
                               : hn::Max(hn::Add(hn::Add(a, b), hn::Add(d, e)), best),
                  tag, bins + c);
      }
    }
  }
}

template <int64_t Depth>
void poolMax(const RoiPlan& plan, const RoiStyle& style, const float* slice, Neighbours* columns, float* bins) {
  // A bin with a sample outside the image, or with none at all, is at least 0.
  Neighbours* end = columns;
  for (int bin = 0; bin < style.outputWidth; ++bin) {
    const Neighbours* first = end;
    const SampleRange range = samplesOfBin(plan.columnAxis, style.ratio, bin);
    for (int i = range.first; i < range.end; ++i) {
      *end = neighboursOfSample(plan.columnAxis, bin, i);
      end += end->low >= 0 ? 1 : 0;
    }
    const bool isInside = end != first && end - first == plan.columnAxis.grid;
    *end++ = {-1, -1, 0, 0};
    std::fill_n(bins + bin * Depth, Depth, isInside ? -std::numeric_limits<float>::infinity() : 0.0F);
  }
  const int64_t rowStride = style.outputWidth * Depth;
  const int64_t pitch = plan.columnAxis.size * Depth;
  // The first row of bins holds each column's starting value until its own turn, which is the last.
  for (int bin = style.outputHeight - 1; bin >= 0; --bin) {
    float* target = bins + bin * rowStride;
    if (bin > 0) std::copy_n(bins, rowStride, target);
    const SampleRange range = samplesOfBin(plan.rowAxis, style.ratio, bin);
    int inside = 0;
    for (int i = range.first; i < range.end; ++i) {
      const Neighbours row = neighboursOfSample(plan.rowAxis, bin, i);
      if (row.low < 0) continue;
      ++inside;
      const float* top = slice + row.low * pitch;
      const float* bottom = slice + row.high * pitch;
      if (style.mode == ROI_MAX_CORNER) {
        raiseRow<Depth, true>(top, bottom, row, columns, style.outputWidth, target);
      } else {
        raiseRow<Depth, false>(top, bottom, row, columns, style.outputWidth, target);
      }
    }
    if (inside > 0 && inside == plan.rowAxis.grid) continue;
    for (int64_t i = 0; i < rowStride; ++i) target[i] = std::max(target[i], 0.0F);
  }
}

void poolBins(const RoiPlan& plan, const RoiStyle& style, int64_t depth, const float* slice, void* scratch,
              float* bins) {
  if (style.mode == ROI_AVERAGE) {
    const auto pool = depth == kRoiSliceDepth ? poolAverage<kRoiSliceDepth> : poolAverage<kRoiThinSliceDepth>;
    pool(plan, style, slice, static_cast<float*>(scratch), bins);
  } else {
    const auto pool = depth == kRoiSliceDepth ? poolMax<kRoiSliceDepth> : poolMax<kRoiThinSliceDepth>;
    pool(plan, style, slice, static_cast<Neighbours*>(scratch), bins);
  }
}

}  // namespace
}  // namespace ferrule::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::ops {
namespace {

HWY_EXPORT(poolBins);

}  // namespace

void poolRoi(const RoiPlan& plan, const RoiStyle& style, int64_t depth, const float* slice, void* scratch,
             float* bins) {
  HWY_DYNAMIC_DISPATCH(poolBins)(plan, style, depth, slice, scratch, bins);
}

}  // namespace ferrule::ops
#endif
