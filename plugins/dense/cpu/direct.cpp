// A direct convolution is a product whose rows are windows of the input. A task copies the input of some output rows
// with its padding, so that every window is the same few runs of numbers from its own start. A 1×1 window needs no
// copy.
#include <array>
#include <cstddef>

#include "cpu/convolution.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/direct.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include "cpu/blocks-inl.h"
#include "cpu/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::dense::HWY_NAMESPACE {
namespace {

/// A panel's weights for this many inputs stay in the second cache beside the next as many.
constexpr int64_t kMostDepth = 768;
/// The depth of a slice that several panels share.
constexpr int64_t kSharedDepth = 384;
constexpr int64_t kCachedInputs = 128 << 10;
constexpr int64_t kMostPixels = 256;
constexpr int64_t kCachedWeights = 66'000;
/// With no more inputs in a window, the arithmetic is over before the last results have reached memory.
constexpr int64_t kShallow = 32;
/// So many results go all the way to memory, which takes several times longer.
constexpr int64_t kPastLastCache = 1'500'000;

const float** listWindows(const float* first, int64_t step, int64_t count, const float** windows) {
  const hn::Repartition<uint64_t, Floats> addresses;
  const uint64_t bytes = step * sizeof(float);
  auto next = hn::MulAdd(hn::Iota(addresses, 0), hn::Set(addresses, bytes),
                         hn::Set(addresses, reinterpret_cast<uintptr_t>(first)));
  // What goes past the end is overwritten later.
  for (int64_t i = 0; i < count; i += kLanes / 2, next = hn::Add(next, hn::Set(addresses, bytes * kLanes / 2)))
    hn::StoreU(next, addresses, reinterpret_cast<uint64_t*>(windows + i));
  return windows + count;
}

class DirectConvolution {
 public:
  explicit DirectConvolution(const ConvolutionWork& work)
      : work_(work),
        x_(work.x),
        shape_(work.filters.shape()),
        panels_(work.filters),
        finisher_(work),
        height_(work.y.height),
        width_(work.y.width),
        bandWidth_(work.columns.span(width_)),
        depth_(shape_.taps * shape_.channels) {
    const bool hasPadding = work.rows.before != 0 || work.columns.before != 0 || work.rows.span(height_) > x_.height ||
                            bandWidth_ > x_.width;
    isInPlace_ = shape_.taps == 1 && !hasPadding && (x_.channelStride == 1 || shape_.channels == 1);
  }

  void run(Share rows, std::byte* scratch) const {
    const int64_t spans = ceilDiv(rows.size(), mostRows());
    for (int64_t index = 0; index < spans * shape_.groups; ++index) {
      const Share span(rows.size(), spans, index / shape_.groups);
      convolve({rows.first + span.first, rows.first + span.end}, index % shape_.groups, {0, panels_.count()}, scratch);
    }
  }

  void run(const plugin::Call& call) {
    const int64_t rows = x_.count * height_;
    const int64_t weights = depth_ * wholeBlocks(shape_.filters);
    const int64_t cycles =
        rows * width_ * shape_.groups * (weights / kLanes / 2 + shape_.filters / 4) + shape_.groups * weights / 4;
    const int64_t workers = std::min<int64_t>(tasksFor(call, INT64_MAX, cycles), call.workers());
    int64_t spans = ceilDiv(rows, mostRows());
    int64_t parts = 1;
    // A core that keeps to its rows finds them in its own cache, but has to read all the weights. Few pixels do not
    // take long enough to hide that.
    constexpr int64_t kFewPixels = 96;
    const bool sharesFilters = rows * width_ < kFewPixels * workers || rows < workers;
    if (sharesFilters && shape_.groups == 1) parts = panels_.shareAmong(workers);
    if (parts < workers && rows >= 4 * workers) parts = 1;
    const int64_t spansAtOnce = sharesFilters ? ceilDiv(workers, parts * shape_.groups) : workers;
    spans = std::min(rows, ceilDiv(spans, spansAtOnce) * spansAtOnce);

    const auto task = [&](int64_t index, int worker) {
      const Share span(rows, spans, index / shape_.groups % spans);
      const Share part(panels_.count(), parts, index / shape_.groups / spans);
      convolve(span, index % shape_.groups, part, call.workspace() + worker * work_.scratchBytes);
    };
    const int64_t tasks = parts * spans * shape_.groups;
    if (workers > 1) return call.parallelFor(tasks, task);
    for (int64_t index = 0; index < tasks; ++index) task(index, 0);
  }

 private:
  /// The floats that the input of `rows` output rows takes, wherever they start.
  int64_t bandFloats(int64_t rows) const {
    const int64_t images = std::min(x_.count, ceilDiv(rows - 1, height_) + 1);
    const int64_t bandRows =
        std::max(work_.rows.span(rows), (rows - images) * work_.rows.stride + images * work_.rows.span(1));
    return isInPlace_ ? 0 : bandRows * bandWidth_ * shape_.channels;
  }

  int64_t mostRows() const {
    // Where neither weights nor copied rows have to be paid for, the panels of a pixel best follow each other soon.
    const int64_t pixels =
        isInPlace_ && depth_ * shape_.filters <= kCachedWeights && work_.y.isFar() ? kMostPixels / 4 : kMostPixels;
    int64_t rows = std::clamp<int64_t>(pixels / width_, 1, x_.count * height_);
    while (rows > 1 && directScratchFor(bandFloats(rows), rows * width_, shape_.taps) > work_.scratchBytes)
      rows = rows * 7 / 8;
    return rows;
  }

  /// `row` may be in the padding.
  void copyRow(int64_t image, int64_t row, int64_t group, float* to) const {
    const int64_t channels = shape_.channels;
    const int64_t before = work_.columns.before;
    const int64_t first = row >= 0 && row < x_.height ? std::clamp<int64_t>(before, 0, bandWidth_) : bandWidth_;
    const int64_t end = std::clamp(before + x_.width, first, bandWidth_);
    const float* from = x_.pixel(image, row, first - before) + group * channels * x_.channelStride;
    fillRun(0, to, first * channels);
    if (first < end)
      copyBlock({from, x_.columnStride, x_.channelStride}, {to + first * channels, channels, 1}, end - first, channels);
    fillRun(0, to + end * channels, (bandWidth_ - end) * channels);
  }

  /// Gives the end of the copy. Rows of one pixel are copied together, since they may have to be transposed.
  float* copyRows(int64_t image, Share rows, int64_t group, float* to) const {
    const int64_t rowFloats = bandWidth_ * shape_.channels;
    if (bandWidth_ == 1 && work_.columns.before == 0 && x_.width == 1 && x_.ringRows == 0 && rows.first >= 0 &&
        rows.end <= x_.height) {
      const float* from = x_.pixel(image, rows.first, 0) + group * shape_.channels * x_.channelStride;
      copyBlock({from, x_.rowStride, x_.channelStride}, {to, rowFloats, 1}, rows.size(), shape_.channels);
    } else {
      for (int64_t i = 0; i < rows.size(); ++i) copyRow(image, rows.first + i, group, to + i * rowFloats);
    }
    return to + rows.size() * rowFloats;
  }

  void findWindows(const Share& span, int64_t group, float* band, const float** windows) const {
    const int64_t rowFloats = bandWidth_ * shape_.channels;
    const int64_t columnStep = work_.columns.stride * (isInPlace_ ? x_.columnStride : shape_.channels);
    for (int64_t next = span.first; next < span.end;) {
      const int64_t image = next / height_;
      const int64_t top = work_.rows.start(next % height_);
      const int64_t rows = std::min(span.end, (image + 1) * height_) - next;
      for (int64_t row = 0; row < rows * work_.rows.stride; row += work_.rows.stride) {
        const float* first = isInPlace_ ? x_.pixel(image, top + row, 0) + group * shape_.channels * x_.channelStride
                                        : band + row * rowFloats;
        windows = listWindows(first, columnStep, width_, windows);
      }
      if (!isInPlace_) band = copyRows(image, {top, top + work_.rows.span(rows)}, group, band);
      next += rows;
    }
  }

  /// Lists the runs of a window's inputs from `inputs.first` up to `inputs.end`, and gives the list's end.
  Run* findRuns(Share inputs, Run* runs) const {
    const int64_t channels = shape_.channels;
    const int64_t inRow = work_.columns.taps * channels;
    while (inputs.size() > 0) {
      const int64_t row = inputs.first / inRow * work_.rows.dilation;
      const int64_t intoRow = inputs.first % inRow;
      const int64_t column = intoRow / channels * work_.columns.dilation;
      const int64_t channel = intoRow % channels;
      const int64_t first = row * bandWidth_ * channels + column * channels + channel;
      const int64_t neighbours = work_.columns.dilation == 1 ? inRow - intoRow : channels - channel;
      const int64_t length = std::min(neighbours, inputs.size());
      *runs++ = {first, first + length};
      inputs.first += length;
    }
    return runs;
  }

  /// `following` is the panel whose weights for the step `nextStep` on are needed next.
  void multiply(Pass& pass, int64_t group, const Panel& panel, int64_t step, const Panel& following, int64_t nextStep,
                int64_t pixels) const {
    pass.bias = work_.filters.bias(group) + panel.first;
    pass.channel = group * shape_.filters + panel.first;
    pass.lastLanes = panel.lastLanes();
    pass.weights = weightsOf(work_.filters, group, panel, step);
    constexpr std::array kBySpread{multiplyPanel<1>, multiplyPanel<kMostSpread>};
    kBySpread[work_.filters.spread() - 1](pass, panel.vectors, pixels,
                                          weightsOf(work_.filters, group, following, nextStep));
  }

  /// Spreads the fetching of the input rows that a worker most likely needs next over the steps of a panel.
  Lookahead inputsAfter(const Share& span, const Panel& panel) const {
    if (!x_.isFar() || shape_.groups > 1 || depth_ > kMostDepth || depth_ * shape_.filters > kCachedWeights ||
        x_.columnStride > 2 * x_.channels)
      return {};
    const int64_t last = span.end - 1;
    const float* next = x_.pixel(last / height_, work_.rows.start(last % height_) + work_.rows.span(1), 0);
    const int64_t steps =
        ceilDiv(span.size() * width_, tileRowsFor(static_cast<int>(panel.vectors))) * depth_ / work_.filters.spread();
    const int64_t floats = span.size() * work_.rows.stride * x_.rowStride;
    return {reinterpret_cast<const char*>(next), std::min(ceilDiv(floats, steps), kBlock) * int64_t{sizeof(float)}};
  }

  /// How many panels take a slice of the inputs before the next slice, where all the inputs would not stay in the
  /// cache.
  int64_t panelsTogether(int64_t pixels) const {
    if (!isInPlace_ || depth_ <= kMostDepth || pixels * depth_ <= kCachedInputs) return 1;
    const int64_t spare = work_.scratchBytes - directScratchFor<int64_t>(0, pixels, shape_.taps);
    return 1 + std::min(spare, kDirectScratch / 2) / (pixels * kPanelVectors * kLanes * 4);
  }

  void convolve(const Share& span, int64_t group, const Share& part, std::byte* scratch) const {
    const int64_t pixels = span.size() * width_;
    auto* partialSums = reinterpret_cast<float*>(scratch);
    const int64_t together = panelsTogether(pixels);
    float* band = partialSums + pixels * std::max(kMostPanel, together * kPanelVectors * kLanes);
    auto* windows = reinterpret_cast<const float**>(band + wholeBlocks(bandFloats(span.size())));
    auto* runs = reinterpret_cast<Run*>(windows + pixels);
    findWindows(span, group, band, windows);

    Pass pass{.finisher = &finisher_,
              .windows = windows,
              .runs = runs,
              .firstPixel = span.first * width_,
              .fetchesOutputs = work_.y.isFar() &&
                                depth_ <= (work_.y.pixels() * work_.y.channels > kPastLastCache ? 8 : 1) * kShallow};
    const int64_t spread = work_.filters.spread();
    const int64_t slices = ceilDiv(depth_, together > 1 ? kSharedDepth : kMostDepth);
    for (int64_t first = part.first; first < part.end; first += together) {
      const int64_t end = std::min(first + together, part.end);
      for (int64_t slice = 0; slice < slices; ++slice) {
        const Share steps(depth_ / spread, slices, slice);
        if (slices > 1 || pass.endOfRuns == nullptr)
          pass.endOfRuns = findRuns({steps.first * spread, steps.end * spread}, runs);
        pass.steps = steps.size();
        pass.isFirst = slice == 0;
        pass.isLast = slice + 1 == slices;
        for (int64_t index = first; index < end; ++index) {
          const bool turns = index + 1 == end;
          const int64_t next = turns && !pass.isLast ? first : (index + 1 < part.end ? index + 1 : part.first);
          const int64_t nextStep = turns ? (pass.isLast ? 0 : steps.end) : steps.first;
          pass.partialSums = partialSums + (index - first) * pixels * kPanelVectors * kLanes;
          pass.inputs = index == part.first ? inputsAfter(span, panels_[index]) : Lookahead();
          multiply(pass, group, panels_[index], steps.first, panels_[next], nextStep, pixels);
        }
      }
    }
  }

  const ConvolutionWork& work_;
  const Images& x_;
  const FilterShape& shape_;
  Panels panels_;
  Finisher finisher_;
  int64_t height_;
  int64_t width_;
  int64_t bandWidth_;
  int64_t depth_;  ///< The inputs in a window.
  bool isInPlace_ = false;
};

void convolveDirectlyHere(const plugin::Call& call, const ConvolutionWork& work) {
  if (work.y.pixels() > 0) DirectConvolution(work).run(call);
}

void convolveRowsDirectlyHere(const ConvolutionWork& work, Share rows, std::byte* scratch) {
  DirectConvolution(work).run(rows, scratch);
}

int64_t spreadForHere(const FilterShape& shape) {
  const bool fillsBetter = shape.filters <= 24 || (shape.filters > 32 && shape.filters <= 40);
  return fillsBetter && shape.channels > kFewChannels ? kMostSpread : 1;
}

}  // namespace
}  // namespace ferrule::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::dense {

HWY_EXPORT(convolveDirectlyHere);
HWY_EXPORT(convolveRowsDirectlyHere);
HWY_EXPORT(spreadForHere);

int64_t spreadFor(const FilterShape& shape) {
  return HWY_DYNAMIC_DISPATCH(spreadForHere)(shape);
}

void convolveRowsDirectly(const ConvolutionWork& work, Share rows, std::byte* scratch) {
  if (suitsPlanar(work)) return convolveRowsOfPlanes(work, rows);
  HWY_DYNAMIC_DISPATCH(convolveRowsDirectlyHere)(work, rows, scratch);
}

void convolveDirectly(const plugin::Call& call, const ConvolutionWork& work) {
  if (!suitsPlanar(work)) return HWY_DYNAMIC_DISPATCH(convolveDirectlyHere)(call, work);
  const int64_t products = work.filters.shape().taps * work.x.channels * wholeBlocks(work.y.channels);
  shareRows(call, work.y, products / 32, [&](Share rows) { convolveRowsOfPlanes(work, rows); });
}

}  // namespace ferrule::dense
#endif
