// Winograd's convolutions by 3×3 filters. A task takes a few dozen tiles through all three steps, so that they stay in
// the second cache: it transforms their inputs into planes of [block of channels][tile][kBlock], multiplies each plane
// with a panel of filters, and transforms those sums into outputs.
#include <array>
#include <cmath>

#include "cpu/convolution.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/winograd.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include "cpu/finish-inl.h"
#include "cpu/lean-planes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::dense::HWY_NAMESPACE {
namespace {

/// A tile's outputs are as far apart as a window's taps, so with a dilation several tiles are interleaved.
template <int Side>
struct TiledAxis {
  int64_t tiles() const { return size / (Side * step) * step + std::min(size % (Side * step), step); }
  int64_t startOf(int64_t tile) const { return step == 1 ? tile * Side : tile / step * step * Side + tile % step; }
  int64_t next(int64_t start) const {
    return step == 1 || (start + 1) % step == 0 ? start + 1 + (Side - 1) * step : start + 1;
  }
  int64_t outputsFrom(int64_t start) const { return step == 1 ? size - start : ceilDiv(size - start, step); }

  int64_t size;
  int64_t step;
};

template <class Scheme>
class WinogradConvolution {
 public:
  WinogradConvolution(const ConvolutionWork& work, const PackedFilters& transformed)
      : work_(work),
        x_(work.x),
        y_(work.y),
        transformed_(transformed),
        panels_(work.filters, transformed ? kPanelVectors : kSliceVectors),
        finisher_(work),
        down_{y_.height, work.rows.dilation},
        across_{y_.width, work.columns.dilation},
        tiles_(y_.count * down_.tiles() * across_.tiles()) {}

  void run(const plugin::Call& call) {
    const int64_t tiles = tiles_;
    const int64_t cycles = tiles * kPlanes * (x_.channels + kBlock) * y_.channels / kLanes / 2;
    const int64_t workers = std::min<int64_t>(tasksFor(call, INT64_MAX, cycles), call.workers());
    int64_t spans = ceilDiv(tiles, winogradTiles(x_.channels, y_.channels));
    // With few tiles, each core reads only its share of the weights, and all of them transform the inputs.
    int64_t parts = spans < workers && 4 * tiles <= y_.channels ? panels_.shareAmong(workers) : 1;
    if (parts < workers && tiles >= 12 * workers) parts = 1;
    const int64_t spansAtOnce = ceilDiv(workers, parts);
    spans = std::min(tiles, ceilDiv(spans, spansAtOnce) * spansAtOnce);
    const auto task = [&](int64_t index, int worker) {
      convolve({tiles, spans, index % spans}, {panels_.count(), parts, index / spans},
               reinterpret_cast<float*>(call.workspace() + worker * work_.scratchBytes));
    };
    if (workers > 1) return call.parallelFor(parts * spans, task);
    for (int64_t index = 0; index < parts * spans; ++index) task(index, 0);
  }

 private:
  static constexpr bool kIsStrideOne = std::is_same_v<Scheme, StrideOne>;
  static constexpr int kSide = Scheme::kSide;
  static constexpr int kPoints = Scheme::kPoints;
  static constexpr int kPlanes = kPoints * kPoints;
  static constexpr int kSums = Scheme::kTerms.size();  ///< Along one axis.

  /// A tile's first output.
  struct Corner {
    int64_t image;
    int64_t row;
    int64_t column;
  };

  Corner cornerOf(int64_t tile) const {
    const int64_t line = tile / across_.tiles();
    return {line / down_.tiles(), down_.startOf(line % down_.tiles()), across_.startOf(tile % across_.tiles())};
  }

  void advance(Corner& corner) const {
    corner.column = across_.next(corner.column);
    if (corner.column < y_.width) return;
    corner.column = 0;
    corner.row = down_.next(corner.row);
    if (corner.row >= y_.height) corner = {corner.image + 1, 0, 0};
  }

  /// `read(row, line)` gives a vector of channels of each pixel of a row.
  template <class Read>
  static HWY_INLINE void transformTile(const Read& read, float* to, int64_t planeStride) {
    float* first = walk(to, 0);
    Vector half[kPlanes];
    FERRULE_EACH (row, kPoints) {
      Vector line[kPoints];
      read(row, line);
      Scheme::transformInputs(line, half + row * kPoints);
    }
    FERRULE_EACH (column, kPoints) {
      Vector line[kPoints];
      Vector points[kPoints];
      FERRULE_EACH (row, kPoints) line[row] = half[row * kPoints + column];
      Scheme::transformInputs(line, points);
      FERRULE_EACH (row, kPoints) store(points[row], first + kPlaneAt<Scheme>[row][column] * planeStride);
    }
  }

  HWY_NOINLINE void transformInput(const Corner& corner, float* to, int64_t blockStride, int64_t planeStride) const {
    const int64_t top = work_.rows.start(corner.row);
    const int64_t left = work_.columns.start(corner.column);
    const int64_t rowStride = down_.step * x_.rowStride;
    const int64_t pitch = across_.step * x_.columnStride;
    const int64_t channels = x_.channels;
    const float* first = x_.pixel(corner.image, top, left);
    const auto [firstRow, endRow] = Sliding{kPoints, 1, down_.step}.tapsWithin(top, x_.height);
    const auto [firstColumn, endColumn] = Sliding{kPoints, 1, across_.step}.tapsWithin(left, x_.width);
    const bool isInside = endRow - firstRow == kPoints && endColumn - firstColumn == kPoints;
    for (int64_t channel = 0; channel < channels; channel += kLanes) {
      const float* from = first + channel;
      float* target = to + channel / kBlock * blockStride + channel % kBlock;
      const int64_t lanes = std::min(channels - channel, kLanes);
      const auto readWhole = [&](int /*row*/, Vector* line) FERRULE_INLINED {
        const float* pixel = walk(from, rowStride);
        FERRULE_EACH (i, kPoints) line[i] = load(walk(pixel, pitch));
      };
      const auto readWithin = [&](int row, Vector* line) FERRULE_INLINED {
        const float* pixel = walk(from, rowStride);
        FERRULE_EACH (i, kPoints) line[i] = zeros();
        if (row < firstRow || row >= endRow) return;
        FERRULE_EACH (i, kPoints) line[i] = load(walk(pixel, pitch), i >= firstColumn && i < endColumn ? lanes : 0);
      };
      if (isInside && lanes == kLanes) {
        transformTile(readWhole, target, planeStride);
      } else {
        transformTile(readWithin, target, planeStride);
      }
    }
  }

  /// One output, without its bias.
  float convolveAt(int64_t image, int64_t row, int64_t column, int64_t filter) const {
    const auto [firstRow, endRow] = work_.rows.tapsWithin(row, x_.height);
    const auto [firstColumn, endColumn] = work_.columns.tapsWithin(column, x_.width);
    float sum = 0;
    for (int64_t i = firstRow; i < endRow; ++i) {
      for (int64_t j = firstColumn; j < endColumn; ++j) {
        const float* pixel =
            x_.pixel(image, work_.rows.start(row) + i * down_.step, work_.columns.start(column) + j * across_.step);
        const float* weights = work_.filters.filter(0, filter);
        for (int64_t channel = 0; channel < x_.channels && !std::isnan(sum); ++channel)
          sum += pixel[channel] * weights[work_.filters.offsetOf(i * 3 + j, channel)];
      }
    }
    return sum;
  }

  HWY_NOINLINE void convolveTileDirectly(const Corner& corner, int64_t filter, int64_t lanes, float* results) const {
    for (int64_t i = 0; i < int64_t{kSide} * kSide * kLanes; ++i) {
      const int64_t pixel = i / kLanes;
      results[i] = i % kLanes < lanes ? convolveAt(corner.image, corner.row + pixel / kSide * down_.step,
                                                   corner.column + pixel % kSide * across_.step, filter + i % kLanes)
                                      : 0;
    }
  }

  void transformOutput(const Corner& corner, const float* sums, int64_t planeStride, int64_t filter,
                       int64_t lanes) const {
    Vector half[kSide * kSums];
    FERRULE_EACH (row, kSums) {
      Vector line[kSums];
      FERRULE_EACH (column, kSums) line[column] = load(walk(sums, planeStride));
      Scheme::template transformSums<kSums>(line, half + row);
    }
    Vector results[kSide * kSide];
    FERRULE_EACH (column, kSide) Scheme::template transformSums<kSide>(half + column * kSums, results + column);

    // The windows of the four corners cover all of the tile's inputs.
    const Vector corners = hn::Add(hn::Add(results[0], results[kSide - 1]),
                                   hn::Add(results[kSide * (kSide - 1)], results[kSide * kSide - 1]));
    if (HWY_UNLIKELY(!hn::AllTrue(Floats(), hn::IsFinite(corners)))) {
      HWY_ALIGN float exact[kSide * kSide * kLanes];
      convolveTileDirectly(corner, filter, lanes, exact);
      FERRULE_EACH (i, kSide * kSide) results[i] = load(exact + i * kLanes);
    }
    const Vector bias = load(work_.filters.bias(0) + filter);
    FERRULE_EACH (i, kSide * kSide) results[i] = hn::Add(results[i], bias);
    const PixelGrid<kSide> grid{(corner.image * y_.height + corner.row) * y_.width + corner.column,
                                across_.outputsFrom(corner.column), down_.outputsFrom(corner.row),
                                down_.step * y_.width, across_.step};
    finish<kSide * kSide, 1>(finisher_, results, grid, filter, lanes);
  }

  /// Lists some channels of the pixels that `tiles` write, or of those that they are the first to read.
  void listRows(const Images& images, const Share& tiles, int64_t channel, int64_t channels, TileRows& list) const {
    const bool isInput = &images == &x_;
    const int64_t scale = isInput ? work_.rows.stride : 1;
    const int64_t shift = isInput && kIsStrideOne ? 1 : 0;
    Corner corner = cornerOf(tiles.first);
    for (int64_t tile = 0; tile < tiles.size(); ++tile, advance(corner)) {
      if (kSide * scale < TileRows::kPixels && tile % 2 == 1) continue;
      const float* first = images.pixel(corner.image, corner.row * scale + shift * down_.step,
                                        corner.column * scale + shift * across_.step);
      for (int64_t i = 0; i < kSide * scale; ++i)
        list.add(first + i * down_.step * images.rowStride + channel, across_.step * images.columnStride, channels);
    }
  }

  void multiply(const Planes& planes, const Panel& panel, const Panel& following) const {
    if constexpr (kIsStrideOne) {
      // Weights that have left the cache take longer to fetch than to transform for a few tiles.
      constexpr int64_t kCachedPairs = 2048;
      const bool areFar =
          areFew(planes.tiles) && x_.channels * y_.channels > kCachedPairs && work_.filters.spread() == 1;
      if (!transformed_ || areFar) return transformAndMultiply(planes, work_.filters, panel, following);
    }
    constexpr std::array kBySpread{multiplyTransformed<Scheme, 1>, multiplyTransformed<Scheme, kMostSpread>};
    kBySpread[transformed_.spread() - 1](planes, transformed_, panel, following);
  }

  void convolve(const Share& span, const Share& part, float* scratch) const {
    const int64_t tiles = span.size();
    const int64_t blockStride = tiles * kBlock;
    // Planes that are an odd number of lines apart do not evict each other, but the terms of a sum must have no gap.
    const int64_t inputStride = (ceilDiv(x_.channels, kBlock) * tiles | (kIsStrideOne ? 1 : 0)) * kBlock;
    float* sums = scratch + kPlanes * inputStride;
    Corner corner = cornerOf(span.first);
    for (int64_t tile = 0; tile < tiles; ++tile, advance(corner))
      transformInput(corner, scratch + tile * kBlock, blockStride, inputStride);

    TileRows coming;
    for (int64_t index = part.first; index < part.end; ++index) {
      const Panel panel = panels_[index];
      const Panel following = panels_[index + 1 < part.end ? index + 1 : part.first];
      const int64_t results = panel.results();
      const int64_t sumStride = (ceilDiv(tiles * results * kLanes, kBlock) | 1) * kBlock;
      coming.clear();
      listRows(y_, span, panel.first, panel.filters, coming);
      if (work_.residual.data != nullptr && work_.residual.data != y_.data)
        listRows(work_.residual, span, panel.first, panel.filters, coming);
      // A worker most likely takes the next tiles next.
      if (x_.isFar() && index + 1 == part.end)
        listRows(x_, {span.end, std::min(span.end + tiles, tiles_)}, 0, x_.channels, coming);
      multiply({tiles, scratch, inputStride, sums, sumStride, &coming}, panel, following);
      corner = cornerOf(span.first);
      const float* from = sums;
      for (int64_t tile = 0; tile < tiles; ++tile, advance(corner)) {
        for (int64_t v = 0; v < results; ++v, from += kLanes)
          transformOutput(corner, from, sumStride, panel.first + v * kLanes,
                          v + 1 < results ? kLanes : panel.lastLanes());
      }
    }
  }

  const ConvolutionWork& work_;
  const Images& x_;
  const Images& y_;
  const PackedFilters& transformed_;
  Panels panels_;
  Finisher finisher_;
  TiledAxis<kSide> down_;
  TiledAxis<kSide> across_;
  int64_t tiles_;
};

void convolveByWinogradHere(const plugin::Call& call, const ConvolutionWork& work, const PackedFilters& transformed) {
  if (work.y.pixels() == 0) return;
  if (work.rows.stride == 1) return WinogradConvolution<StrideOne>(work, transformed).run(call);
  WinogradConvolution<StrideTwo>(work, transformed).run(call);
}

/// The same as `transformWeights`, for stride 2 and all the rows.
void sumTaps(const float* weights, int64_t steps, float* to) {
  constexpr int kCount = StrideTwo::kPoints;
  for (int64_t i = 0; i < steps * kBlock; i += kLanes) {
    for (int product = 0; product < kCount * kCount; ++product) {
      Vector sum = zeros();
      for (int tap = 0; tap < 9; ++tap) {
        if ((StrideTwo::kTaps[product / kCount] >> tap / 3 & StrideTwo::kTaps[product % kCount] >> tap % 3 & 1) != 0)
          sum = hn::Add(sum, load(weights + (i / kBlock * 9 + tap) * kBlock + i % kBlock));
      }
      store(sum, to + kPlaneAt<StrideTwo>[product / kCount][product % kCount] * steps * kBlock + i);
    }
  }
}

PackedFilters transformForWinogradHere(const PackedFilters& filters, int64_t stride) {
  FilterShape shape = filters.shape();
  shape.taps = stride == 1 ? kPlanes : StrideTwo::kPoints * StrideTwo::kPoints;
  PackedFilters transformed(shape, PackedFilters::kByTap, filters.spread(), nullptr);
  const int64_t steps = filters.stepsOfTap();
  for (int64_t first = 0; first < shape.filters; first += kBlock / filters.spread()) {
    float* to = transformed.filter(0, first);
    if (stride == 2) sumTaps(filters.filter(0, first), steps, to);
    for (int row = 0; stride == 1 && row < kPoints; ++row)
      transformWeights(filters.filter(0, first), steps, row, to + row * steps * kPoints * kBlock, steps * kBlock);
  }
  return transformed;
}

}  // namespace
}  // namespace ferrule::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::dense {

HWY_EXPORT(convolveByWinogradHere);
HWY_EXPORT(transformForWinogradHere);

void convolveByWinograd(const plugin::Call& call, const ConvolutionWork& work, const PackedFilters& transformed) {
  HWY_DYNAMIC_DISPATCH(convolveByWinogradHere)(call, work, transformed);
}

PackedFilters transformForWinograd(const PackedFilters& filters, int64_t stride) {
  return HWY_DYNAMIC_DISPATCH(transformForWinogradHere)(filters, stride);
}

}  // namespace ferrule::dense
#endif
