// The tiles of a direct convolution: a few windows times a panel of filters. Highway includes this once for each
// target.
#if defined(FERRULE_DENSE_TILES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_DENSE_TILES_INL_H_
#undef FERRULE_DENSE_TILES_INL_H_
#else
#define FERRULE_DENSE_TILES_INL_H_
#endif

#include <hwy/highway.h>

#include "cpu/finish-inl.h"
#include "cpu/panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::dense::HWY_NAMESPACE {

/// Each row takes an integer register for its address.
constexpr int tileRowsFor(int vectors) {
  return std::min(rowsFor(vectors), HWY_ARCH_X86 ? 8 : 12);
}

/// Some neighbouring inputs, counted from a window's start.
struct Run {
  int64_t first;
  int64_t end;
};

/// A panel, times some runs of every window of a task.
struct Pass {
  const Finisher* finisher;
  const float* const* windows;
  const Run* runs;
  const Run* endOfRuns;
  int64_t steps;
  bool isFirst;
  bool isLast;
  PanelWeights weights;
  const float* bias;
  float* partialSums;
  int64_t firstPixel;
  int64_t channel;
  int64_t lastLanes;
  bool fetchesOutputs;
  Lookahead inputs;  ///< Is fetched in place of the next weights, unless it has no step.
};

template <int Rows, int Vectors, int Spread>
HWY_INLINE void startSums(const Pass& pass, Vector (&sums)[Rows * Vectors]) {
  FERRULE_EACH (i, Rows * Vectors) sums[i] = Spread == 1 ? load(pass.bias + i % Vectors * kLanes) : zeros();
}

template <int Rows, int Vectors, int Spread>
HWY_INLINE void finishSums(const Pass& pass, const Vector (&sums)[Rows * Vectors], int64_t row, int64_t rows) {
  constexpr int kResults = resultsOf(Vectors, Spread);
  Vector results[Rows * kResults];
  FERRULE_EACH (i, Rows * kResults) {
    results[i] = resultOf<Vectors, Spread>(sums + i / kResults * Vectors, i % kResults);
    if constexpr (Spread > 1) results[i] = hn::Add(results[i], load(pass.bias + i % kResults * kLanes));
  }
  finish<Rows, kResults>(*pass.finisher, results, PixelGrid<Rows>{pass.firstPixel + row, rows}, pass.channel,
                         pass.lastLanes);
}

template <int Rows, int Vectors, int Spread>
HWY_INLINE void multiplyTile(const Pass& pass, int64_t row, int64_t rows, Lookahead ahead) {
  Vector sums[Rows * Vectors];
  const float* windows[Rows];
  float* partial = pass.partialSums + row * Vectors * kLanes;
  FERRULE_EACH (i, Rows) windows[i] = pass.windows[row + (i < rows ? i : 0)];
  if (pass.isFirst) {
    startSums<Rows, Vectors, Spread>(pass, sums);
  } else {
    FERRULE_EACH (i, Rows * Vectors) sums[i] = load(partial + (i < rows * Vectors ? i : 0) * kLanes);
  }

  PanelWeights weights = pass.weights;
  for (const Run* run = pass.runs; run != pass.endOfRuns; ++run) {
    int64_t at = run->first;
    const int64_t end = run->end;
    do {
      fetchAhead<Rows, Vectors>(ahead);
      // One row is as quick as its weights arrive.
      if constexpr (Rows == 1 && kBlockVectors > 1) __builtin_prefetch(weights.first + 32 * kBlock);
      multiplyStep<Rows, Vectors, Spread>(sums, weights, [&](int i) { return windows[i] + at; });
    } while ((at += Spread) != end);
  }

  if (pass.isLast) return finishSums<Rows, Vectors, Spread>(pass, sums, row, rows);
  FERRULE_EACH (i, Rows * Vectors) {
    if (i < rows * Vectors) store(sums[i], partial + i * kLanes);
  }
}

template <int Rows, int Vectors, int Spread>
HWY_NOINLINE void multiplyShortTile(const Pass& pass, int64_t row, int64_t rows, Lookahead ahead) {
  multiplyTile<Rows, Vectors, Spread>(pass, row, rows, ahead);
}

/// Cuts the rows into tiles that differ by at most one, so that hardly any arithmetic is wasted.
template <int Spread, int Vectors = kPanelVectors>
HWY_NOINLINE void multiplyPanel(const Pass& pass, int64_t vectors, int64_t rows, PanelWeights next) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return multiplyPanel<Spread, Vectors - 1>(pass, vectors, rows, next);
  }
  constexpr int kRows = tileRowsFor(Vectors);
  if (rows == 1) return multiplyShortTile<1, Vectors, Spread>(pass, 0, 1, {});
  int64_t tiles = ceilDiv(rows, kRows);
  LookaheadPlan lookahead(next, Vectors, pass.steps, tiles);
  int64_t row = 0;
  for (int64_t whole = rows - tiles * (kRows - 1); whole > 0; --whole, --tiles, row += kRows) {
    if (pass.fetchesOutputs && pass.isLast)
      fetchOutputs<kRows, resultsOf(Vectors, Spread)>(*pass.finisher, pass.firstPixel + row + 3 * kRows, pass.channel);
    const Lookahead inputs{pass.inputs.next + row / kRows * pass.steps * pass.inputs.step, pass.inputs.step};
    multiplyTile<kRows, Vectors, Spread>(pass, row, kRows, inputs.step != 0 ? inputs : lookahead.next());
  }
  for (; tiles > 0; --tiles) {
    const int64_t count = (rows - row) / tiles;
    multiplyShortTile<kRows - 1, Vectors, Spread>(pass, row, count, lookahead.next());
    row += count;
  }
}

}  // namespace ferrule::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
