// The product of rows with any strides and a panel. Highway includes this once for each target.
#if defined(FERRULE_DENSE_STRIDED_PRODUCT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_DENSE_STRIDED_PRODUCT_INL_H_
#undef FERRULE_DENSE_STRIDED_PRODUCT_INL_H_
#else
#define FERRULE_DENSE_STRIDED_PRODUCT_INL_H_
#endif

#include <hwy/highway.h>

#include "cpu/blocks-inl.h"
#include "cpu/images.hpp"
#include "cpu/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::dense::HWY_NAMESPACE {

inline constexpr int64_t kPanelWidth = kPanelVectors * kLanes;

/// Rows of up to kPanelVectors vectors. They are a panel where each block of kBlock columns has its rows together.
struct VectorRows {
  /// Blocks that are an odd number of lines apart do not evict each other.
  static VectorRows panel(float* first, int64_t rows) {
    return {first, kBlock, kBlockVectors == 1 ? (rows | 1) * kBlock : kLanes};
  }

  float* at(int64_t row, int64_t vector) const { return first + row * rowStride + vector * vectorStride; }

  /// The lanes past the last column repeat it, so that they hold nothing that is slow to compute with.
  void fill(Block<const float> from, int64_t rows, int64_t columns) const {
    for (int64_t column = 0; column < columns; column += kBlock) {
      const int64_t count = std::min(kBlock, columns - column);
      float* to = at(0, column / kLanes);
      const int64_t spare = ceilDiv(count, kLanes) * kLanes - count;
      if (spare > 0) copyBlock({from.at(0, columns - 1), from.rowStride, 0}, {to + count, rowStride, 1}, rows, spare);
      copyBlock({from.at(0, column), from.rowStride, from.columnStride}, {to, rowStride, 1}, rows, count);
    }
  }

  float* first;
  int64_t rowStride;
  int64_t vectorStride;
};

/// `y = a * b`, plus `y` times the vectors at `carry` unless that is null.
struct StridedProduct {
  VectorRows y;
  Block<const float> a;
  VectorRows b;
  int64_t rows;
  int64_t depth;
  int64_t vectors;
  int64_t lastLanes = kLanes;  ///< Of `y`.
  const float* carry = nullptr;
};

template <int Rows, int Vectors>
HWY_NOINLINE void multiplyStridedTile(const StridedProduct& work, int64_t row, int64_t rows) {
  Vector sums[Rows * Vectors];
  const float* inputs[Rows];
  FERRULE_EACH (i, Rows) inputs[i] = work.a.at(row + (i < rows ? i : 0), 0);
  FERRULE_EACH (i, Rows * Vectors) sums[i] = zeros();
  PanelWeights weights{work.b.first, work.b.vectorStride};
  const int64_t gap = work.b.rowStride - kBlock;
  const int64_t step = work.a.columnStride;
  for (int64_t left = work.depth, at = 0; left > 0; --left, at += step, weights.first += gap)
    multiplyStep<Rows, Vectors, 1>(sums, weights, [&](int i) { return inputs[i] + at; });

  const VectorRows y = work.y;
  const int64_t lastLanes = work.lastLanes;
  const float* carry = work.carry;
  float* next = y.at(row, 0);
  FERRULE_EACH (i, Rows) {
    if (i >= rows) continue;
    float* line = walk(next, y.rowStride);
    FERRULE_EACH (v, Vectors) {
      const int64_t lanes = v + 1 < Vectors ? kLanes : lastLanes;
      float* to = line + v * y.vectorStride;
      Vector sum = sums[i * Vectors + v];
      if (carry != nullptr) sum = hn::MulAdd(load(to, lanes), load(carry + v * kLanes), sum);
      store(sum, to, lanes);
    }
  }
}

/// Cuts the rows into tiles that differ by at most one.
template <int Vectors = kPanelVectors>
void multiplyStrided(const StridedProduct& work) {
  if constexpr (Vectors > 1) {
    if (work.vectors < Vectors) return multiplyStrided<Vectors - 1>(work);
  }
  constexpr int kRows = std::min(rowsFor(Vectors), 8);
  if (work.rows == 1) return multiplyStridedTile<1, Vectors>(work, 0, 1);
  int64_t tiles = ceilDiv(work.rows, kRows);
  int64_t row = 0;
  for (int64_t whole = work.rows - tiles * (kRows - 1); whole > 0; --whole, --tiles, row += kRows)
    multiplyStridedTile<kRows, Vectors>(work, row, kRows);
  for (; tiles > 0; --tiles) {
    const int64_t count = (work.rows - row) / tiles;
    multiplyStridedTile<kRows - 1, Vectors>(work, row, count);
    row += count;
  }
}

}  // namespace ferrule::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
