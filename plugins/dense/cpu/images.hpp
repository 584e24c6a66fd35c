/// Images and windows of two axes, as the CPU's kernels take them. An image of one axis is one pixel wide.
#pragma once

#include <ferrule/plugin/call.hpp>

#include <algorithm>
#include <cstdint>

namespace ferrule::dense {

constexpr int64_t ceilDiv(int64_t count, int64_t size) {
  return (count + size - 1) / size;
}

struct Images {
  static Images of(plugin::TensorView tensor) {
    const bool isWide = tensor.rank() > 3;
    return {tensor.data<float>(), tensor.dim(0),    tensor.dim(1),    tensor.dim(2),    isWide ? tensor.dim(3) : 1,
            tensor.stride(0),     tensor.stride(1), tensor.stride(2), tensor.stride(-1)};
  }

  float* pixel(int64_t image, int64_t row, int64_t column) const {
    return data + image * imageStride + (ringRows != 0 ? row % ringRows : row) * rowStride + column * columnStride;
  }

  int64_t pixels() const { return count * height * width; }
  /// Whether they are too large for the second cache, so that a kernel should fetch what it needs beforehand.
  bool isFar() const { return ringRows == 0 && pixels() * channels > 200'000; }

  float* data = nullptr;
  int64_t count = 0;
  int64_t channels = 0;
  int64_t height = 0;
  int64_t width = 0;
  int64_t imageStride = 0;
  int64_t channelStride = 0;
  int64_t rowStride = 0;
  int64_t columnStride = 0;  ///< With channels last, all pixels are this far apart.
  int64_t ringRows = 0;      ///< Unless 0, only so many rows are kept, and each takes the place of an earlier one.
};

/// Tap `t` of the window at `step` reads the element `step * stride - before + t * dilation`.
struct Sliding {
  /// How many of a tactic's values describe one.
  static constexpr size_t kValues = 4;

  static Sliding of(const plugin::Call& call, size_t firstValue) {
    return {call.value(firstValue), call.value(firstValue + 1), call.value(firstValue + 2), call.value(firstValue + 3)};
  }

  int64_t start(int64_t step) const { return step * stride - before; }
  /// How many elements `steps` windows span.
  int64_t span(int64_t steps) const { return (steps - 1) * stride + (taps - 1) * dilation + 1; }
  /// The taps at `step` that are within an axis of `size`: the first, and the end.
  std::pair<int64_t, int64_t> tapsWithin(int64_t step, int64_t size) const {
    const int64_t from = start(step);
    if (from >= 0 && from + span(1) <= size) return {0, taps};
    if (dilation == 1) return {std::clamp<int64_t>(-from, 0, taps), std::clamp<int64_t>(size - from, 0, taps)};
    const int64_t first = std::min(ceilDiv(std::max<int64_t>(-from, 0), dilation), taps);
    return {first, std::clamp(ceilDiv(std::max<int64_t>(size - from, 0), dilation), first, taps)};
  }

  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
};

/// Piece `index` of `count` things in `pieces` nearly equal ones.
struct Share {
  Share(int64_t count, int64_t pieces, int64_t index)
      : first(count * index / pieces), end(count * (index + 1) / pieces) {}

  Share(int64_t from, int64_t to) : first(from), end(to) {}

  int64_t size() const { return end - first; }

  int64_t first;
  int64_t end;
};

/// How many tasks to make of `count` things, which take about `cycles` in all. Handing work to another core costs as
/// much as a few thousand.
inline int64_t tasksFor(const plugin::Call& call, int64_t count, int64_t cycles) {
  constexpr int64_t kLeastCycles = 6000;
  constexpr int64_t kUsualCycles = 100000;
  const int64_t workers = std::clamp<int64_t>(cycles / kLeastCycles, 1, call.workers());
  return std::min(count, workers == 1 ? 1 : workers * std::clamp<int64_t>(cycles / workers / kUsualCycles, 1, 8));
}

/// Calls `work(rows)` for shares of the rows of all the images. A pixel takes about `cycles`.
template <class Work>
void shareRows(const plugin::Call& call, const Images& images, int64_t cycles, const Work& work) {
  if (images.pixels() == 0) return;
  const int64_t rows = images.count * images.height;
  const int64_t tasks = tasksFor(call, rows, images.pixels() * cycles);
  call.parallelFor(tasks, [&](int64_t task, int /*worker*/) { work(Share(rows, tasks, task)); });
}

}  // namespace ferrule::dense
