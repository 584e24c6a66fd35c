// The middle step of Winograd's convolution: each plane of transformed inputs times a panel of transformed weights.
// Highway includes this once for each target.
#if defined(FERRULE_DENSE_PLANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_DENSE_PLANES_INL_H_
#undef FERRULE_DENSE_PLANES_INL_H_
#else
#define FERRULE_DENSE_PLANES_INL_H_
#endif

#include <hwy/highway.h>

#include <array>

#include "cpu/panels-inl.h"
#include "cpu/transforms-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::dense::HWY_NAMESPACE {

/// Rows of tiles in the images, which are fetched a few at a time while the planes are multiplied.
class TileRows {
 public:
  static constexpr int kPixels = 4;

  void clear() { next_ = end_ = 0; }
  /// The row has kPixels pixels.
  void add(const float* first, int64_t pitch, int64_t channels) { rows_[end_++] = {first, pitch, channels}; }
  void shareAmong(int64_t turns) { inTurn_ = ceilDiv(end_, turns); }

  HWY_INLINE void fetchSome() {
    for (const int64_t end = std::min(next_ + inTurn_, end_); next_ < end; ++next_) {
      const Row& row = rows_[next_];
      for (int64_t channel = 0; channel < row.channels; channel += kBlock) {
        FERRULE_EACH (i, kPixels) __builtin_prefetch(row.first + i * row.pitch + channel, 0, 2);
      }
    }
  }

 private:
  struct Row {
    const float* first;
    int64_t pitch;
    int64_t channels;
  };

  std::array<Row, 3 * kPixels * kMostTiles> rows_;
  int64_t next_ = 0;
  int64_t end_ = 0;
  int64_t inTurn_ = 0;
};

/// A task's planes.
struct Planes {
  int64_t tiles;
  const float* inputs;  ///< [block of channels][tile][kBlock]
  int64_t inputStride;
  float* sums;  ///< [tile][vector of results]
  int64_t sumStride;
  TileRows* coming;
};

/// Cuts tiles into groups that differ by at most one, and calls `Kernel::run<Rows, Vectors>(first tile, groups, ...)`
/// for the longer ones and for the shorter ones.
template <class Kernel, int MostVectors>
class TileGroups {
 public:
  TileGroups(int64_t tiles, int64_t vectors)
      : count_(ceilDiv(tiles, rowsFor(static_cast<int>(vectors)))),
        longCount_(tiles % count_),
        rows_(tiles / count_),
        long_(functionFor(vectors, rows_ + 1)),
        short_(functionFor(vectors, rows_)) {}

  int64_t count() const { return count_; }

  void run(Kernel& kernel) const {
    if (longCount_ != 0) (kernel.*long_)(0, longCount_);
    (kernel.*short_)(longCount_ * (rows_ + 1), count_ - longCount_);
  }

 private:
  using Function = void (Kernel::*)(int64_t, int64_t);

  template <int Vectors = MostVectors, int Rows = rowsFor(Vectors)>
  static Function functionFor(int64_t vectors, int64_t rows) {
    if constexpr (Vectors > 1 && Rows == rowsFor(Vectors)) {
      if (vectors < Vectors) return functionFor<Vectors - 1>(vectors, rows);
    }
    if constexpr (Rows > 1) {
      if (rows < Rows) return functionFor<Vectors, Rows - 1>(vectors, rows);
    }
    return &Kernel::template run<Rows, Vectors>;
  }

  int64_t count_;
  int64_t longCount_;
  int64_t rows_;
  Function long_;
  Function short_;
};

/// All the products of one plane of sums.
template <int Spread>
struct WholePlane {
  template <int Rows, int Vectors>
  void run(int64_t tile, int64_t groups) {
    constexpr int kResults = resultsOf(Vectors, Spread);
    for (; groups > 0; --groups, tile += Rows) {
      Vector totals[Rows * Vectors];
      FERRULE_EACH (i, Rows * Vectors) totals[i] = zeros();
      PanelWeights next = weights;
      Lookahead ahead = lookahead.next();
      const float* block = inputs + tile * kBlock;
      for (int64_t left = steps * Spread; left > 0; left -= kBlock, block += blockStride) {
        const float* at = block;
        const float* end = block + std::min(left, kBlock);
        do {
          fetchAhead<Rows, Vectors>(ahead);
          multiplyStep<Rows, Vectors, Spread>(totals, next, [&](int i) { return at + i * kBlock; });
        } while ((at += Spread) != end);
      }
      float* to = sums + tile * kResults * kLanes;
      FERRULE_EACH (i, Rows * kResults)
        store(resultOf<Vectors, Spread>(totals + i / kResults * Vectors, i % kResults), to + i * kLanes);
      coming.fetchSome();
    }
  }

  const float* inputs;
  int64_t blockStride;
  int64_t steps;
  PanelWeights weights;
  LookaheadPlan lookahead;
  float* sums;
  TileRows& coming;
};

template <class Scheme, int Spread>
void multiplyTransformed(const Planes& planes, const PackedFilters& transformed, const Panel& panel,
                         const Panel& following) {
  constexpr int kSums = Scheme::kTerms.size() * Scheme::kTerms.size();
  const auto termsOf = [](int sum) {
    return Scheme::kTerms[sum / Scheme::kTerms.size()] * Scheme::kTerms[sum % Scheme::kTerms.size()];
  };
  const TileGroups<WholePlane<Spread>, kPanelVectors> groups(planes.tiles, panel.vectors);
  const int64_t steps = transformed.stepsOfTap();
  planes.coming->shareAmong(kSums * groups.count());
  for (int sum = 0, plane = 0; sum < kSums; plane += termsOf(sum++)) {
    const bool isLast = sum + 1 == kSums;
    const PanelWeights next =
        weightsOf(transformed, 0, isLast ? following : panel, isLast ? 0 : (plane + termsOf(sum)) * steps);
    WholePlane<Spread> kernel{planes.inputs + plane * planes.inputStride,
                              planes.tiles * kBlock,
                              steps * termsOf(sum),
                              weightsOf(transformed, 0, panel, plane * steps),
                              {next, panel.vectors, steps * termsOf(sum), groups.count()},
                              planes.sums + sum * planes.sumStride,
                              *planes.coming};
    groups.run(kernel);
  }
}

}  // namespace ferrule::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
