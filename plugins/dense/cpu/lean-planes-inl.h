// Winograd's products for stride 1, with weights that are transformed as they are needed. Highway includes this once
// for each target.
#if defined(FERRULE_DENSE_LEAN_PLANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_DENSE_LEAN_PLANES_INL_H_
#undef FERRULE_DENSE_LEAN_PLANES_INL_H_
#else
#define FERRULE_DENSE_LEAN_PLANES_INL_H_
#endif

#include <hwy/highway.h>

#include "cpu/planes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::dense::HWY_NAMESPACE {

/// The transformed weights stay in the first cache, a row of planes at a time. That allows
/// panels of so many vectors, and slices of so many channels.
inline constexpr int kSliceVectors = kBlockVectors == 1 ? 2 : kPanelVectors;
inline constexpr int64_t kSliceChannels = kBlockVectors == 1 ? 16 : 32;

/// A slice of the channels of six planes, which is added to their sums.
struct RowOfPlanes {
  static constexpr int64_t kPlaneFloats = kSliceChannels * kBlock;

  template <int Rows, int Vectors>
  void run(int64_t firstTile, int64_t groups) {
    constexpr int64_t kBlocks = ceilDiv(Vectors, kBlockVectors);
    for (int64_t plane = 0; plane < kPoints; ++plane) {
      for (int64_t tile = firstTile; tile < firstTile + groups * Rows; tile += Rows) {
        Vector totals[Rows * Vectors];
        float* to = planes.sums + plane * planes.sumStride + tile * Vectors * kLanes;
        if (isFirst) {
          FERRULE_EACH (i, Rows * Vectors) totals[i] = zeros();
        } else {
          FERRULE_EACH (i, Rows * Vectors) totals[i] = load(to + i * kLanes);
        }
        PanelWeights next{weights + plane * kPlaneFloats, kPoints * kPlaneFloats};
        const float* block = planes.inputs + plane * planes.inputStride + tile * kBlock;
        for (int64_t left = channels; left > 0; left -= kBlock, block += planes.tiles * kBlock) {
          const float* at = block;
          const float* end = block + std::min(left, kBlock);
          do {
            multiplyStep<Rows, Vectors, 1>(totals, next, [&](int i) { return at + i * kBlock; });
          } while (++at != end);
        }
        FERRULE_EACH (i, Rows * Vectors) store(totals[i], to + i * kLanes);
        planes.coming->fetchSome();
        for (const float* end = std::min(ahead + aheadStep, aheadEnd); ahead < end; ahead += kBlock) {
          FERRULE_EACH (v, kBlocks) __builtin_prefetch(ahead + v * blockStride, 0, 2);
        }
      }
    }
  }

  Planes planes;
  const float* weights;
  int64_t channels;
  bool isFirst;
  /// The next slice's weights, which are fetched meanwhile.
  const float* ahead;
  const float* aheadEnd;
  int64_t aheadStep;
  int64_t blockStride;
};

/// The tiles whose sums for a row of planes fit into the registers, beside the transform of the weights.
inline constexpr int kFewTiles = 4;

/// Whether it pays to transform the weights again for each such group, and never store them.
constexpr bool areFew(int64_t tiles) {
  return kLanes == kBlock && tiles <= int64_t{2} * kFewTiles;
}

/// Takes one vector of filters. Sums past the last tile are dropped.
template <bool IsOuter>
void multiplyFewTiles(const Planes& planes, int64_t tile, int row, const float* weights, int64_t channels, float* to,
                      int64_t tileStride, Lookahead& lookahead) {
  const WeightTransform transform(row);
  Lookahead ahead = lookahead;
  Vector totals[kPoints * kFewTiles];
  FERRULE_EACH (i, kPoints * kFewTiles) totals[i] = zeros();
  const float* inputs[kPoints];
  FERRULE_EACH (i, kPoints) inputs[i] = planes.inputs + (row * kPoints + i) * planes.inputStride + tile * kBlock;
  for (; channels > 0; channels -= kBlock) {
    for (int64_t left = std::min(channels, kBlock); left > 0; --left, weights += 9 * kBlock) {
      FERRULE_EACH (i, 2) __builtin_prefetch(std::exchange(ahead.next, ahead.next + ahead.step), 0, 2);
      transform.apply<IsOuter>(weights, [&](int column, Vector line) FERRULE_INLINED {
        const float* at = inputs[column]++;
        FERRULE_EACH (i, kFewTiles)
          totals[column * kFewTiles + i] = hn::MulAdd(splat(at[i * kBlock]), line, totals[column * kFewTiles + i]);
      });
    }
    FERRULE_EACH (i, kPoints) inputs[i] += (planes.tiles - 1) * kBlock;
  }
  FERRULE_EACH (i, kPoints * kFewTiles) {
    if (tile + i % kFewTiles < planes.tiles)
      store(totals[i], to + (row * kPoints + i / kFewTiles) * planes.sumStride + (tile + i % kFewTiles) * tileStride);
  }
  lookahead = ahead;
}

inline void transformInRegisters(const Planes& planes, const PackedFilters& filters, const Panel& panel,
                                 const Panel& following) {
  const int64_t groups = ceilDiv(planes.tiles, kFewTiles);
  for (int64_t v = 0; v < panel.vectors; ++v) {
    const float* next = filters.filter(0, v + 1 < panel.vectors ? panel.first + (v + 1) * kLanes : following.first);
    Lookahead ahead{reinterpret_cast<const char*>(next), ceilDiv(9 * kBlock * sizeof(float), 2 * kPoints * groups)};
    for (int row = 0; row < kPoints; ++row) {
      for (int64_t tile = 0; tile < planes.tiles; tile += kFewTiles) {
        (WeightTransform::isOuter(row) ? multiplyFewTiles<true>
                                       : multiplyFewTiles<false>)(planes, tile, row,
                                                                  filters.filter(0, panel.first + v * kLanes),
                                                                  filters.shape().channels, planes.sums + v * kLanes,
                                                                  panel.vectors * kLanes, ahead);
      }
    }
  }
}

inline void transformAndMultiply(const Planes& planes, const PackedFilters& filters, const Panel& panel,
                                 const Panel& following) {
  if (areFew(planes.tiles)) return transformInRegisters(planes, filters, panel, following);
  constexpr int64_t kBlockFloats = kPoints * RowOfPlanes::kPlaneFloats;
  constexpr int64_t kSliceFloats = 9 * kSliceChannels * kBlock;
  HWY_ALIGN float transformed[ceilDiv(kSliceVectors, kBlockVectors) * kBlockFloats];
  const TileGroups<RowOfPlanes, kSliceVectors> groups(planes.tiles, panel.vectors);
  const int64_t channels = filters.shape().channels;
  planes.coming->shareAmong(kPlanes * groups.count() * ceilDiv(channels, kSliceChannels));
  const int64_t lane = panel.first % kBlock;
  RowOfPlanes kernel{.planes = planes, .weights = transformed + lane, .blockStride = filters.blockStride()};
  kernel.aheadStep = wholeBlocks(ceilDiv(kSliceFloats, kPlanes * groups.count()));
  for (int64_t first = 0; first < channels; first += kSliceChannels) {
    const float* weights = filters.filter(0, panel.first - lane) + 9 * first * kBlock;
    kernel.channels = std::min(channels - first, kSliceChannels);
    kernel.isFirst = first == 0;
    kernel.ahead = first + kSliceChannels < channels ? weights + kSliceFloats : filters.filter(0, following.first);
    kernel.aheadEnd = kernel.ahead + kSliceFloats;
    for (int row = 0; row < kPoints; ++row) {
      for (int64_t block = 0; block < ceilDiv(panel.vectors, kBlockVectors); ++block)
        transformWeights(weights + block * filters.blockStride(), kernel.channels, row,
                         transformed + block * kBlockFloats, RowOfPlanes::kPlaneFloats);
      kernel.planes.inputs = planes.inputs + first * planes.tiles + row * kPoints * planes.inputStride;
      kernel.planes.sums = planes.sums + row * kPoints * planes.sumStride;
      groups.run(kernel);
    }
  }
}

}  // namespace ferrule::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
