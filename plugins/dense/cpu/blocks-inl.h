// The copy of a block of rows and columns between any strides. Highway includes this once for each target.
#if defined(FERRULE_DENSE_BLOCKS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_DENSE_BLOCKS_INL_H_
#undef FERRULE_DENSE_BLOCKS_INL_H_
#else
#define FERRULE_DENSE_BLOCKS_INL_H_
#endif

#include <hwy/highway.h>

#include <numeric>

#include "cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::dense::HWY_NAMESPACE {

template <class Float>
struct Block {
  Float* first;
  int64_t rowStride;
  int64_t columnStride;

  Float* at(int64_t row, int64_t column) const { return first + row * rowStride + column * columnStride; }
};

HWY_INLINE void copyRun(const float* from, float* to, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(load(from + i), to + i);
  if (i < count) store(load(from + i, count - i), to + i, count - i);
}

HWY_INLINE void fillRun(float value, float* to, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) store(splat(value), to + i, count - i);
}

/// At most kLanes by kLanes elements, whose rows are contiguous in `to` and whose columns are in `from`.
HWY_INLINE void transposeSquare(Block<const float> from, Block<float> to, int64_t rows, int64_t columns) {
  Vector lines[kLanes];
  FERRULE_EACH (i, kLanes) lines[i] = i < columns ? load(from.at(0, i), rows) : zeros();
  // Each round is a perfect shuffle of all the elements.
  HWY_UNROLL(4)
  for (int64_t round = 1; round < kLanes; round *= 2) {
    Vector mixed[kLanes];
    FERRULE_EACH (i, kLanes / 2) {
      mixed[2 * i] = hn::InterleaveWholeLower(Floats(), lines[i], lines[i + kLanes / 2]);
      mixed[2 * i + 1] = hn::InterleaveWholeUpper(Floats(), lines[i], lines[i + kLanes / 2]);
    }
    FERRULE_EACH (i, kLanes) lines[i] = mixed[i];
  }
  FERRULE_EACH (i, kLanes) {
    if (i < rows) store(lines[i], to.at(i, 0), columns);
  }
}

inline void transposeBlock(Block<const float> from, Block<float> to, int64_t rows, int64_t columns) {
  int64_t row = 0;
  for (; columns == 3 && to.rowStride == 3 && row + kLanes <= rows; row += kLanes)
    hn::StoreInterleaved3(load(from.at(row, 0)), load(from.at(row, 1)), load(from.at(row, 2)), Floats(), to.at(row, 0));
  for (; row < rows; row += kLanes) {
    for (int64_t column = 0; column < columns; column += kLanes) {
      const Block<const float> source{from.at(row, column), 1, from.columnStride};
      const Block<float> target{to.at(row, column), to.rowStride, 1};
      if (row + kLanes <= rows && column + kLanes <= columns) {
        transposeSquare(source, target, kLanes, kLanes);
      } else {
        transposeSquare(source, target, rows - row, columns - column);
      }
    }
  }
}

/// Copies several narrow rows with each vector, where masks allow it, and gives how many it has copied.
inline int64_t copyNarrowRows(Block<const float> from, Block<float> to, int64_t rows, int64_t columns) {
  const int64_t pitch = std::max(from.rowStride, to.rowStride);
  if (HWY_MEM_OPS_MIGHT_FAULT || rows < 4 * kLanes || std::min(from.rowStride, to.rowStride) < columns ||
      pitch > kLanes / 2)
    return 0;
  const int64_t atOnce = kLanes / pitch;
  HWY_ALIGN int32_t sources[kLanes];
  std::fill_n(sources, kLanes, -1);
  for (int64_t row = 0; row < atOnce; ++row)
    std::iota(sources + row * to.rowStride, sources + row * to.rowStride + columns,
              static_cast<int32_t>(row * from.rowStride));
  const auto lanes = hn::Load(Ints32(), sources);
  const auto isWritten = hn::RebindMask(Floats(), hn::Ge(lanes, hn::Zero(Ints32())));
  const auto order = hn::IndicesFromVec(Floats(), hn::Max(lanes, hn::Zero(Ints32())));
  const int64_t read = (atOnce - 1) * from.rowStride + columns;
  int64_t row = 0;
  for (; row + atOnce <= rows; row += atOnce)
    hn::BlendedStore(hn::TableLookupLanes(load(from.at(row, 0), read), order), isWritten, Floats(), to.at(row, 0));
  return row;
}

inline void copyBlock(Block<const float> from, Block<float> to, int64_t rows, int64_t columns) {
  if (columns == 1) {
    from = {from.first, 0, from.rowStride};
    to = {to.first, 0, to.rowStride};
    columns = std::exchange(rows, 1);
  }
  if (to.columnStride == 1 && from.columnStride == 1) {
    if (from.rowStride == columns && to.rowStride == columns) columns *= std::exchange(rows, 1);
    for (int64_t row = copyNarrowRows(from, to, rows, columns); row < rows; ++row)
      copyRun(from.at(row, 0), to.at(row, 0), columns);
  } else if (to.columnStride == 1 && from.columnStride == 0) {
    for (int64_t row = 0; row < rows; ++row) fillRun(*from.at(row, 0), to.at(row, 0), columns);
  } else if (to.columnStride == 1 && from.rowStride == 1 && rows > 1) {
    transposeBlock(from, to, rows, columns);
  } else {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) *to.at(row, column) = *from.at(row, column);
    }
  }
}

}  // namespace ferrule::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
