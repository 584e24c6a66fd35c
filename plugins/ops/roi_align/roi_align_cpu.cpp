// A task pools a run of one image's boxes on a slice of its channels. It turns only the tiles that those boxes read to
// channels last, where a pixel is a cache line. The boxes go from the top of the image down, and each tile is turned
// just before the first box that may need it, so that it is still in the cache.
#include "roi_align_cpu.hpp"

#include <atomic>
#include <cstring>
#include <span>
#include <tuple>

namespace ferrule::ops {
namespace {

using Layout = RoiLayout<int64_t>;

/// Boxes that are planned together, in their order of pooling.
struct Round {
  RoiPlan& plan(int64_t position) const {
    return *reinterpret_cast<RoiPlan*>(call.workspace() + layout.plansAt + position * layout.planBytes);
  }

  template <class T>
  T* scratch(int64_t worker, int64_t offset) const {
    return reinterpret_cast<T*>(call.workspace() + layout.scratchAt + worker * layout.scratchBytes + offset);
  }

  const plugin::Call& call;
  const RoiStyle& style;
  const Layout& layout;
  std::span<const RoiKey> keys;
};

/// Axis 0 is across, and 1 is down.
RoiAxis axisOf(const plugin::Call& call, const RoiStyle& style, int64_t roi, int axis) {
  const plugin::TensorView rois = call.input(1);
  return roiAxisOf(rois.data(), static_cast<int>(rois.type()), (style.hasIndices ? 4 * roi : 5 * roi + 1) + axis,
                   style.scale, style.isAligned ? 1 : 0, style.ratio,
                   axis == 0 ? style.outputWidth : style.outputHeight, static_cast<int>(call.input(0).dim(3 - axis)));
}

void makePlan(const Round& round, int64_t position, int64_t worker) {
  const Layout& layout = round.layout;
  RoiPlan& plan = round.plan(position);
  auto* terms = reinterpret_cast<RoiTerms*>(&plan + 1);
  const int64_t roi = round.keys[position].index;
  plan = {axisOf(round.call, round.style, roi, 1), axisOf(round.call, round.style, roi, 0),
          std::span(terms, layout.across), std::span(terms + layout.across, layout.down),
          std::span(reinterpret_cast<int32_t*>(terms + layout.across + layout.down), layout.rows)};
  completePlan(plan, round.style, round.scratch<uint32_t>(worker, layout.stretchesAt));
}

/// The pixels that the boxes from `first` up to `end` read, in order.
std::span<const Stretch> listStretches(const Round& round, int64_t first, int64_t end, int64_t worker) {
  constexpr int64_t kFloatsPerStretch = 512;
  auto* marks = round.scratch<uint8_t>(worker, round.layout.marksAt);
  std::fill_n(marks, round.layout.tiles + 1, 0);
  for (int64_t position = first; position < end; ++position) {
    const RoiPlan& plan = round.plan(position);
    const bool isSparse = plan.lastColumn - plan.firstColumn > 2 * Layout::kTile * std::ssize(plan.across);
    for (const size_t start : plan.rowStarts) {
      if (isSparse) {
        for (const RoiTerms& terms : plan.across) {
          for (const int32_t column : terms.source) marks[(start + column) / Layout::kTile] = 1;
        }
      } else {
        const size_t last = start + plan.lastColumn;
        for (size_t at = start + plan.firstColumn; at < last; at += Layout::kTile) marks[at / Layout::kTile] = 1;
        marks[last / Layout::kTile] = 1;
      }
    }
  }

  const int64_t area = round.call.input(0).dim(2) * round.call.input(0).dim(3);
  const int64_t longest = kFloatsPerStretch / Layout::kTile / round.layout.depth;
  auto* stretches = round.scratch<Stretch>(worker, round.layout.stretchesAt);
  size_t count = 0;
  const uint8_t* mark = marks;
  while (const auto* start = static_cast<const uint8_t*>(std::memchr(mark, 1, marks + round.layout.tiles - mark))) {
    mark = start;
    while (*mark != 0 && mark < start + longest) ++mark;
    const int64_t pixel = (start - marks) * Layout::kTile;
    const int64_t pixels = std::min((mark - start) * Layout::kTile, area - pixel);
    stretches[count++] = {static_cast<int32_t>(pixel), static_cast<int32_t>(pixels)};
  }
  return {stretches, count};
}

void poolRun(const Round& round, int64_t first, int64_t end, std::span<const Stretch> stretches, int64_t channel,
             int64_t worker) {
  constexpr size_t kStretchesAhead = 4;
  constexpr int64_t kResultsAhead = 4096;
  const Layout& layout = round.layout;
  const plugin::TensorView x = round.call.input(0);
  const int64_t binCount = round.style.outputHeight * round.style.outputWidth;
  const int64_t channels = std::min(layout.depth, x.dim(1) - channel);
  const Pixels images(x);
  const Pixels results(round.call.output(0));
  const int64_t image = round.keys[first].image;
  auto* slice = round.scratch<float>(worker, 0);
  auto* bins = round.scratch<float>(worker, layout.binsAt);

  size_t next = 0;
  for (int64_t position = first; position < end; ++position) {
    const RoiPlan& plan = round.plan(position);
    const int64_t box = round.keys[position].index;
    for (; next < stretches.size() && stretches[next].first <= plan.lastPixel; ++next) {
      const Stretch ahead = stretches[std::min(next + kStretchesAhead, stretches.size() - 1)];
      images.prefetch(image, channel, channels, ahead.first, ahead.count);
      const auto [pixel, pixels] = stretches[next];
      images.read(image, channel, channels, pixel, pixels, slice + pixel * layout.depth, layout.depth);
    }
    if (channels * binCount <= kResultsAhead) results.prefetch(box, channel, channels, 0, binCount);
    poolRoi(plan, round.style, layout.depth, slice, round.scratch<void>(worker, layout.poolingAt), bins);
    results.write(bins, layout.depth, box, channel, channels, 0, binCount);
  }
}

void poolRound(const Round& round) {
  constexpr int64_t kPlansPerTask = 32;
  const Layout& layout = round.layout;
  const int64_t count = std::ssize(round.keys);
  const int64_t planners = std::min(layout.workers, ceilDiv(count, kPlansPerTask));
  round.call.parallelFor(planners, [&](int64_t worker, int /*thread*/) {
    for (int64_t i = count * worker / planners; i < count * (worker + 1) / planners; ++i) makePlan(round, i, worker);
  });

  // Runs end with their image, or sooner where the slices alone are too few to share out.
  const int64_t slices = ceilDiv(round.call.input(0).dim(1), layout.depth);
  const int64_t longest = ceilDiv(count, ceilDiv(2 * layout.workers - 1, slices));
  auto* runs = reinterpret_cast<int32_t*>(round.call.workspace() + layout.runsAt);
  int64_t runCount = 0;
  for (int32_t i = 0; i < count; ++i) {
    if (i == 0 || round.keys[i].image != round.keys[i - 1].image || i - runs[runCount - 1] == longest) {
      runs[runCount++] = i;
    }
  }
  runs[runCount] = static_cast<int32_t>(count);

  std::atomic<int64_t> nextTask = 0;
  round.call.parallelFor(layout.workers, [&](int64_t worker, int /*thread*/) {
    int64_t listed = -1;
    std::span<const Stretch> stretches;
    for (int64_t task = nextTask++; task < runCount * slices; task = nextTask++) {
      const int64_t run = task / slices;
      if (run != listed) stretches = listStretches(round, runs[run], runs[run + 1], worker);
      listed = run;
      poolRun(round, runs[run], runs[run + 1], stretches, task % slices * layout.depth, worker);
    }
  });
}

}  // namespace

void roiAlignOnCpu(const plugin::Call& call, const RoiStyle& style) {
  const plugin::TensorView x = call.input(0);
  const plugin::TensorView rois = call.input(1);
  const void* indices = style.hasIndices ? call.input(2).data() : nullptr;
  const int indexType = style.hasIndices ? static_cast<int>(call.input(2).type()) : 0;
  const std::span keys(call.workspace<RoiKey>(), rois.dim(0));
  for (int32_t roi = 0; roi < std::ssize(keys); ++roi) {
    const int64_t image = imageOfRoi(rois.data(), static_cast<int>(rois.type()), indices, indexType, roi, x.dim(0));
    if (image < 0) return call.fault(ROI_FAULT_IMAGE, roi);
    const RoiAxis rows = axisOf(call, style, roi, 1);
    keys[roi] = {static_cast<int32_t>(image), rows.start + rows.binSize * static_cast<float>(style.outputHeight), roi};
  }
  if (x.dim(1) == 0) return;
  std::ranges::sort(keys, {}, [](const RoiKey& key) { return std::tie(key.image, key.bottom); });

  const Layout layout(style, rois.dim(0), x.dim(1), x.dim(2), x.dim(3), call.workers());
  for (size_t first = 0; first < keys.size(); first += layout.round) {
    poolRound({call, style, layout, keys.subspan(first, std::min<size_t>(layout.round, keys.size() - first))});
  }
}

}  // namespace ferrule::ops
