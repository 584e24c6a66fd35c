// A task finds the windows of a tile of the grid's points, and applies them to a few channels at a time, so that those
// stay in the cache however the points are scattered.
#include "grid_sample_cpu.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "common/layout.hpp"
#include "windows.hpp"

namespace ferrule::ops {
namespace {

constexpr int64_t kChannelsAtOnce = 4;
/// With few channels the windows are read once, so they should stay in the first cache.
constexpr int64_t kPointsForFewChannels = 512;
/// Fewer results than this are not worth handing to another thread.
constexpr int64_t kLeastPerTask = 4096;
constexpr int64_t kTasksPerWorker = 8;

struct alignas(64) Scratch {
  Windows windows;
  std::array<float, 3 * Windows::kMostPoints> grid;                   ///< Where its type is narrower,
  std::array<float, kChannelsAtOnce * Windows::kMostPoints> results;  ///< and likewise.
};

/// From `first` up to `last`.
struct Range {
  int64_t size() const { return last - first; }

  int64_t first;
  int64_t last;
};

/// `count` things in parts of equal size, but for the last.
struct Split {
  Split(int64_t things, int64_t most, int64_t multiple)
      : count(things),
        size(ceilDiv(ceilDiv(things, ceilDiv(things, most)), multiple) * multiple),
        parts(ceilDiv(things, size)) {}

  Range operator[](int64_t part) const { return {part * size, std::min(count, (part + 1) * size)}; }

  int64_t count;
  int64_t size;
  int64_t parts;
};

class Sampler {
 public:
  Sampler(const plugin::Call& call, const Sampling& how)
      : how_(how),
        x_(call.input(0)),
        grid_(call.input(1)),
        y_(call.output(0)),
        channels_(call.input(0).dim(1)),
        points_(call.output(0).count() / (call.input(0).dim(0) * channels_)),
        volume_(int64_t{how.size[0]} * how.size[1] * how.size[2]),
        hasWindows_(how.size[0] >= windowSide(how)) {}

  int64_t points() const { return points_; }

  /// The points are of one image, or are all those of several.
  void run(Range images, Range points, Range channels, Scratch& scratch) const {
    const int64_t count = images.size() * points.size();
    const FloatPointer tile = grid_ + (images.first * points_ + points.first) * how_.axes;
    const float* grid = asFloat32(tile, count * how_.axes, scratch.grid.data());
    if (hasWindows_) findWindows(how_, grid, count, scratch.windows);

    for (int64_t image = images.first; image < images.last; ++image) {
      for (int64_t channel = channels.first; channel < channels.last; channel += kChannelsAtOnce) {
        const int64_t plane = image * channels_ + channel;
        const FloatPointer y = y_ + (plane * points_ + points.first);
        const WindowRun run{(image - images.first) * points_,
                            points.size(),
                            x_ + plane * volume_,
                            std::min(kChannelsAtOnce, channels.last - channel),
                            y.isFloat32() ? static_cast<float*>(y.data) : scratch.results.data(),
                            y.isFloat32() ? points_ : points.size()};
        if (!hasWindows_ || !blendWindows(how_, scratch.windows, run)) sampleSingly(grid, run);
        for (int64_t i = 0; !y.isFloat32() && i < run.channels; ++i) {
          convert(run.y + i * run.yStride, run.count, y + i * points_);
        }
      }
    }
  }

 private:
  /// Computes the results that the windows could not: those that are NaN, or all where the image is too narrow.
  void sampleSingly(const float* grid, const WindowRun& run) const {
    const int type = static_cast<int>(run.x.type);
    for (int64_t channel = 0; channel < run.channels; ++channel) {
      for (int64_t i = 0; i < run.count; ++i) {
        float& result = run.y[channel * run.yStride + i];
        if (hasWindows_ && !std::isnan(result)) continue;
        if (how_.mode == GRID_CUBIC) {
          CubicPoint taps;
          findCubicPoint(grid, TYPE_FLOAT32, run.first + i, &how_, &taps);
          result = sampleCubic(run.x.data, type, channel * volume_, &how_, &taps);
        } else {
          const LinearPoint taps = linearPointAt(grid, TYPE_FLOAT32, run.first + i, &how_);
          result = sampleLinear(run.x.data, type, channel * volume_, &how_, &taps);
        }
      }
    }
  }

  Sampling how_;
  FloatPointer x_;
  FloatPointer grid_;
  FloatPointer y_;
  int64_t channels_;
  int64_t points_;
  int64_t volume_;
  bool hasWindows_;
};

}  // namespace

int64_t gridSampleScratchBytes() {
  return sizeof(Scratch);
}

void gridSampleOnCpu(const plugin::Call& call, const Sampling& how) {
  const int64_t results = call.output(0).count();
  if (results == 0 || sampleRoughFrames(call, how)) return;
  const Sampler sampler(call, how);
  const int64_t channelCount = call.input(0).dim(1);
  const int64_t perTask = std::max(results / (kTasksPerWorker * call.workers()), kLeastPerTask);
  const int64_t tile = channelCount > kChannelsAtOnce ? Windows::kMostPoints : kPointsForFewChannels;

  const Split points(sampler.points(), tile, 16);
  const Split channels(channelCount, std::max(perTask / points.size, 4 * kChannelsAtOnce), kChannelsAtOnce);
  const Split images(call.input(0).dim(0), std::max<int64_t>(std::min(tile, perTask / channelCount) / points.count, 1),
                     1);
  const int64_t tiles = images.parts * channels.parts * points.parts;
  const Split tasks(tiles, ceilDiv(tiles * perTask, results), 1);
  call.parallelFor(tasks.parts, [&](int64_t task, int worker) {
    for (int64_t i = tasks[task].first; i < tasks[task].last; ++i) {
      const int64_t slab = i / points.parts;
      sampler.run(images[slab / channels.parts], points[i % points.parts], channels[slab % channels.parts],
                  call.workspace<Scratch>()[worker]);
    }
  });
}

}  // namespace ferrule::ops
