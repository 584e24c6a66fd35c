// A task multiplies some rows of `a`, where they lie, with a panel of `b` that it copies.
#include "cpu/matrices.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/matrices.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include "cpu/strided-product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::dense::HWY_NAMESPACE {
namespace {

/// So few rows read a panel only once or twice, which does not pay for a copy.
constexpr int64_t kFewRows = 12;

/// Part of one matrix of the result, and the operands from its first row and column on.
struct Piece {
  Piece(const MatrixProduct& work, int64_t matrix, Share ownRows, Share ownColumns)
      : rows(ownRows.size()), columns(ownColumns.size()), depth(work.depth) {
    const StridedLoop::Offsets offsets = work.stack.offsetsOf(matrix, 0);
    const auto blockOf = [](const Matrix& whole, int64_t offset, int64_t row, int64_t column) {
      float* first = static_cast<float*>(whole.data) + offset + row * whole.rowStride + column * whole.columnStride;
      return Block<float>{first, whole.rowStride, whole.columnStride};
    };
    y = blockOf(work.y, offsets[0], ownRows.first, ownColumns.first);
    a = blockOf(work.a, offsets[1], ownRows.first, 0);
    b = blockOf(work.b, offsets[2], 0, ownColumns.first);
  }

  int64_t rows;
  int64_t columns;
  int64_t depth;
  Block<float> y{};
  Block<float> a{};
  Block<float> b{};
};

/// A vector times a matrix would fill only one row or lane of a tile.
bool isOfDots(const MatrixProduct& work) {
  return std::min(work.rows, work.columns) <= 2 && work.a.columnStride == 1 && work.b.rowStride == 1 &&
         work.depth >= 32;
}

HWY_INLINE float dotOf(const float* a, const float* b, int64_t depth) {
  Vector sums[4];
  FERRULE_EACH (k, 4) sums[k] = zeros();
  int64_t i = 0;
  for (; i + 4 * kLanes <= depth; i += 4 * kLanes) {
    FERRULE_EACH (k, 4) sums[k] = hn::MulAdd(load(a + i + k * kLanes), load(b + i + k * kLanes), sums[k]);
  }
  for (; i < depth; i += kLanes) sums[0] = hn::MulAdd(load(a + i, depth - i), load(b + i, depth - i), sums[0]);
  return hn::ReduceSum(Floats(), hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
}

void multiplyByDots(const Piece& piece) {
  for (int64_t row = 0; row < piece.rows; ++row) {
    for (int64_t column = 0; column < piece.columns; ++column)
      *piece.y.at(row, column) = dotOf(piece.a.at(row, 0), piece.b.at(0, column), piece.depth);
  }
}

void multiplyByPanels(const Piece& piece, float* scratch) {
  const auto& [rows, columns, depth, y, a, b] = piece;
  HWY_ALIGN float ones[kPanelWidth];
  fillRun(1, ones, kPanelWidth);
  // Rows that are read in place are followed a few at a time, as the processor can foresee.
  const bool readsInPlace = rows <= kFewRows && b.columnStride == 1;
  const int64_t slices =
      std::max<int64_t>(ceilDiv(depth, readsInPlace && columns > kPanelWidth ? 8 : kMostPackedDepth), 1);
  for (int64_t slice = 0; slice < slices; ++slice) {
    const Share steps(depth, slices, slice);
    for (int64_t column = 0; column < columns; column += kPanelWidth) {
      const int64_t width = std::min(kPanelWidth, columns - column);
      const int64_t vectors = ceilDiv(width, kLanes);
      VectorRows panel{b.at(steps.first, column), b.rowStride, kLanes};
      if ((!readsInPlace || width % kLanes != 0) && steps.size() > 0) {
        panel = VectorRows::panel(scratch, steps.size());
        panel.fill({b.at(steps.first, column), b.rowStride, b.columnStride}, steps.size(), width);
      }
      multiplyStrided({{y.at(0, column), y.rowStride, kLanes},
                       {a.at(0, steps.first), a.rowStride, a.columnStride},
                       panel,
                       rows,
                       steps.size(),
                       vectors,
                       width - (vectors - 1) * kLanes,
                       slice > 0 ? ones : nullptr});
    }
  }
}

void multiplyMatricesHere(const plugin::Call& call, const MatrixProduct& work) {
  const int64_t matrices = work.stack.count();
  if (matrices * work.rows * work.columns == 0) return;
  constexpr int64_t kMostRows = 384;
  const int64_t panels = ceilDiv(work.columns, kPanelWidth);
  const int64_t wanted = ceilDiv(call.workers(), matrices);
  int64_t bands = ceilDiv(work.rows, kMostRows);
  const int64_t strips = bands % wanted == 0 ? 1 : std::min(panels, wanted);
  bands = std::min(work.rows, std::max(bands, ceilDiv(wanted, strips)));
  const int64_t pieces = matrices * bands * strips;
  const int64_t cycles = matrices * (work.rows + 4) * (work.depth + 4) * ceilDiv(work.columns, kLanes) / 2;
  const int64_t tasks = tasksFor(call, pieces, cycles);
  call.parallelFor(tasks, [&](int64_t task, int worker) {
    const Share share(pieces, tasks, task);
    for (int64_t index = share.first; index < share.end; ++index) {
      const Share own(panels, strips, index % strips);
      const Piece piece(work, index / strips / bands, {work.rows, bands, index / strips % bands},
                        {own.first * kPanelWidth, std::min(own.end * kPanelWidth, work.columns)});
      if (isOfDots(work)) multiplyByDots(piece);
      if (!isOfDots(work))
        multiplyByPanels(piece, reinterpret_cast<float*>(call.workspace() + worker * kProductScratch));
    }
  });
}

}  // namespace
}  // namespace ferrule::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::dense {

HWY_EXPORT(multiplyMatricesHere);

void multiplyMatrices(const plugin::Call& call, const MatrixProduct& work) {
  HWY_DYNAMIC_DISPATCH(multiplyMatricesHere)(call, work);
}

}  // namespace ferrule::dense
#endif
