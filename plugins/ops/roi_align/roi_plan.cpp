#include "roi_plan.hpp"

#include <algorithm>
#include <utility>

namespace ferrule::ops {
namespace {

/// Collects the terms of one axis, a bin at a time.
class TermWriter {
 public:
  explicit TermWriter(std::span<RoiTerms> room) : room_(room) {}

  std::span<RoiTerms> written() const { return room_.first(end_ / 4); }

  /// Samples come in order, so a pixel that the bin has already is among the last three.
  void add(int32_t pixel, float weight) {
    for (size_t i = end_; i > binStart_ && i + 3 > end_; --i) {
      if (sourceAt(i - 1) != pixel) continue;
      weightAt(i - 1) += weight;
      return;
    }
    if (end_ < 4 * room_.size()) append(pixel, weight);
  }

  /// False if the bin has no terms. They are made up to a multiple of four by halving the last: a weight of zero would
  /// turn an infinite pixel into NaN.
  bool finishBin(int32_t bin) {
    while (end_ % 4 != 0) append(sourceAt(end_ - 1), weightAt(end_ - 1) *= 0.5F);
    for (size_t i = binStart_; i < end_; i += 4) room_[i / 4].bin = bin;
    return std::exchange(binStart_, end_) != end_;
  }

 private:
  int32_t& sourceAt(size_t term) const { return room_[term / 4].source[term % 4]; }
  float& weightAt(size_t term) const { return room_[term / 4].weight[term % 4]; }

  void append(int32_t pixel, float weight) {
    sourceAt(end_) = pixel;
    weightAt(end_++) = weight;
  }

  std::span<RoiTerms> room_;
  size_t binStart_ = 0;
  size_t end_ = 0;
};

/// Gives whether every bin has a sample inside the image.
bool planAxis(const RoiAxis& axis, int ratio, int bins, std::span<RoiTerms>& terms) {
  TermWriter writer(terms);
  const float share = 1 / static_cast<float>(std::max(axis.grid, 1));
  bool isComplete = true;
  for (int bin = 0; bin < bins; ++bin) {
    const SampleRange range = samplesOfBin(axis, ratio, bin);
    for (int i = range.first; i < range.end; ++i) {
      // The samples of an inverted box are taken backwards, which is from left to right.
      const Neighbours pair = neighboursOfSample(axis, bin, axis.binSize < 0 ? range.end - 1 - i : i);
      if (pair.low < 0) continue;
      writer.add(pair.low, pair.lowWeight * share);
      writer.add(pair.high, pair.highWeight * share);
    }
    isComplete &= writer.finishBin(bin);
  }
  terms = writer.written();
  return isComplete;
}

}  // namespace

void completePlan(RoiPlan& plan, const RoiStyle& style, uint32_t* scratch) {
  const bool hasEveryColumn = planAxis(plan.columnAxis, style.ratio, style.outputWidth, plan.across);
  const bool hasEveryRow = planAxis(plan.rowAxis, style.ratio, style.outputHeight, plan.down);
  plan.hasEmptyBins = !(hasEveryColumn && hasEveryRow);
  if (plan.across.empty()) plan.down = {};

  plan.firstColumn = plan.columnAxis.size - 1;
  plan.lastColumn = 0;
  for (const RoiTerms& terms : plan.across) {
    plan.firstColumn = std::min(plan.firstColumn, terms.source.front());
    plan.lastColumn = std::max(plan.lastColumn, terms.source.back());
  }

  // A row's entry in `scratch` counts only if the list agrees with it, so nothing has to be cleared.
  uint32_t rows = 0;
  plan.lastPixel = -1;
  for (RoiTerms& terms : plan.down) {
    for (int32_t& source : terms.source) {
      const int32_t start = source * plan.columnAxis.size;
      uint32_t& position = scratch[source];
      if (position >= rows || plan.rowStarts[position] != start) plan.rowStarts[position = rows++] = start;
      plan.lastPixel = std::max(plan.lastPixel, start + plan.lastColumn);
      source = static_cast<int32_t>(position);
    }
  }
  plan.rowStarts = plan.rowStarts.first(rows);
}

}  // namespace ferrule::ops
