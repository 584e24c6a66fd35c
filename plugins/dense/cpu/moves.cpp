// Strided copies, gathers and scatters.
#include "cpu/moves.hpp"

#include <atomic>

#include "cpu/filters.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/moves.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include "cpu/elements-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::dense::HWY_NAMESPACE {
namespace {

void copyStridedHere(const plugin::Call& call, StridedLoop& loop, int64_t size, const void* from, void* to) {
  if (loop.count() == 0) return;
  loop.simplify();
  loop.takeAsRows(1);
  constexpr int64_t kElements = 8192;
  constexpr int64_t kSide = 512;  // Of a transposition, whose runs of writes are then long enough to be fetched ahead.
  const StridedLoop::Axis& down = loop.rows();
  const StridedLoop::Axis& across = loop.columns();
  const bool transposes = across.strides[1] != 1 && down.strides[1] == 1;
  const int64_t columns =
      std::min(across.size, transposes ? std::max(kSide, kElements / wholeBlocks(down.size) / 16 * 16) : kElements);
  const int64_t rows =
      transposes ? std::max<int64_t>(wholeBlocks(kElements / columns), 256) : ceilDiv(kElements, columns);
  const Blocks blocks(loop, rows, columns);
  const int64_t tasks = tasksFor(call, blocks.count(), loop.count() * size / 16);
  call.parallelFor(tasks, [&](int64_t task, int /*worker*/) HWY_ATTR {
    blocks.forEach({blocks.count(), tasks, task},
                   [&](const auto& offsetOf, int64_t /*row*/, int64_t height, int64_t width) HWY_ATTR {
                     const std::byte* source = static_cast<const std::byte*>(from) + offsetOf(1) * size;
                     std::byte* target = static_cast<std::byte*>(to) + offsetOf(0) * size;
                     copyElements(size, {source, down.strides[1], across.strides[1]},
                                  {target, down.strides[0], across.strides[0]}, height, width);
                   });
  });
}

class IndexedMover {
 public:
  explicit IndexedMover(const IndexedMove& move)
      : move_(move),
        size_(static_cast<int64_t>(sizeOf(move.list.type()))),
        hasLongIndices_(move.indices.type() == DataType::kInt64) {}

  void run(Share rows, Share columns) {
    const StridedLoop::Axis& down = move_.loop.rows();
    const StridedLoop::Axis& across = move_.loop.columns();
    const auto moveRows = [&]<class T>(T /*type*/) HWY_ATTR {
      for (int64_t row = rows.first; row < rows.end;) {
        StridedLoop::Offsets at = move_.loop.offsetsOf(row, 1);
        for (size_t tensor = 0; tensor < 3; ++tensor) at[tensor] += columns.first * across.strides[tensor];
        const int64_t end = std::min(rows.end, (row / down.size + 1) * down.size);
        const bool hasOnePlace = across.strides[IndexedMove::kIndices] == 0 && down.strides[IndexedMove::kIndices] == 0;
        if (hasOnePlace) {
          moveBlock(at, end - row, columns.size());
          row = end;
        }
        for (; row < end; ++row) {
          moveRow<T>(at, columns.size());
          for (size_t tensor = 0; tensor < 3; ++tensor) at[tensor] += down.strides[tensor];
        }
      }
    };
    withIntegerOfSize(size_, moveRows);
  }

  std::optional<int64_t> wrongIndex() const { return hasFailed_ ? std::optional(wrongIndex_.load()) : std::nullopt; }

 private:
  /// How far the indices from `position` on lead into the table. False if one is out of range.
  HWY_INLINE bool findPlace(int64_t position, int64_t& offset) {
    offset = 0;
    for (size_t axis = 0; axis < move_.axes.size(); axis += 2, position += move_.indexStride) {
      const int64_t index =
          hasLongIndices_ ? move_.indices.data<int64_t>()[position] : move_.indices.data<int32_t>()[position];
      const int64_t length = move_.axes[axis];
      if (HWY_UNLIKELY(index < -length || index >= length)) {
        wrongIndex_ = index;
        hasFailed_ = true;
        return false;
      }
      offset += (index < 0 ? index + length : index) * move_.axes[axis + 1];
    }
    return true;
  }

  /// For elements that all have the same indices.
  void moveBlock(const StridedLoop::Offsets& at, int64_t rows, int64_t columns) {
    int64_t offset = 0;
    if (!findPlace(at[IndexedMove::kIndices], offset)) return;
    const auto blockOf = [&](plugin::TensorView tensor, size_t which, int64_t shift) {
      return Block<std::byte>{tensor.data<std::byte>() + (at[which] + shift) * size_, move_.loop.rows().strides[which],
                              move_.loop.columns().strides[which]};
    };
    Block<std::byte> from = blockOf(move_.table, IndexedMove::kTable, offset);
    Block<std::byte> to = blockOf(move_.list, IndexedMove::kList, 0);
    if (move_.scatters) std::swap(from, to);
    if (to.rowStride == 1 && rows > 1)
      return copyElements(size_, {from.first, from.columnStride, from.rowStride}, {to.first, to.columnStride, 1},
                          columns, rows);
    copyElements(size_, {from.first, from.rowStride, from.columnStride}, to, rows, columns);
  }

  /// The usual case of a row, with nothing to look up but its indices. It stops before one that is out of range.
  template <bool Scatters, class T>
  HWY_INLINE int64_t moveAlongAxis(T* list, T* table, const int64_t* indices, int64_t count) const {
    const StridedLoop::Offsets steps = move_.loop.columns().strides;
    const int64_t length = move_.axes[0];
    const int64_t stride = move_.axes[1];
    for (int64_t i = 0; i < count; ++i) {
      const int64_t place = *indices + (*indices >> 63 & length);
      if (static_cast<uint64_t>(place) >= static_cast<uint64_t>(length)) return i;
      std::memcpy(Scatters ? table + place * stride : list, Scatters ? list : table + place * stride, sizeof(T));
      list += steps[IndexedMove::kList];
      table += steps[IndexedMove::kTable];
      indices += steps[IndexedMove::kIndices];
    }
    return count;
  }

  template <class T>
  HWY_INLINE void moveRow(const StridedLoop::Offsets& at, int64_t count) {
    const StridedLoop::Offsets& steps = move_.loop.columns().strides;
    T* list = move_.list.data<T>() + at[IndexedMove::kList];
    T* table = move_.table.data<T>() + at[IndexedMove::kTable];
    int64_t offset = 0;
    if (steps[IndexedMove::kIndices] == 0 && count >= kLanes) return moveBlock(at, 1, count);
    int64_t i = 0;
    if (move_.axes.size() == 2 && hasLongIndices_) {
      const int64_t* indices = move_.indices.data<int64_t>() + at[IndexedMove::kIndices];
      i = move_.scatters ? moveAlongAxis<true>(list, table, indices, count)
                         : moveAlongAxis<false>(list, table, indices, count);
    }
    for (; i < count; ++i) {
      if (!findPlace(at[IndexedMove::kIndices] + i * steps[IndexedMove::kIndices], offset)) return;
      T* listed = list + i * steps[IndexedMove::kList];
      T* placed = table + offset + i * steps[IndexedMove::kTable];
      std::memmove(move_.scatters ? placed : listed, move_.scatters ? listed : placed, sizeof(T));
    }
  }

  const IndexedMove& move_;
  int64_t size_;
  bool hasLongIndices_;
  std::atomic<bool> hasFailed_ = false;
  std::atomic<int64_t> wrongIndex_ = 0;
};

std::optional<int64_t> moveByIndicesHere(const plugin::Call& call, IndexedMove& move) {
  if (move.loop.count() == 0) return std::nullopt;
  move.loop.simplify();
  const StridedLoop::Axis& across = move.loop.columns();
  const int64_t rows = move.loop.count() / across.size;
  const int64_t cycles = across.strides[IndexedMove::kIndices] == 0 ? move.loop.count() / 4 : 4 * move.loop.count();
  // A scatter's rows may have the same places, but its columns do not where they move through the table.
  const bool sharesColumns = move.scatters || rows < call.workers();
  const bool mayCollide = move.scatters && across.strides[IndexedMove::kTable] == 0;
  const int64_t pieces = sharesColumns ? std::min<int64_t>(ceilDiv(across.size, 64), call.workers()) : rows;
  const int64_t tasks = mayCollide ? 1 : tasksFor(call, pieces, cycles);
  IndexedMover mover(move);
  call.parallelFor(tasks, [&](int64_t task, int /*worker*/) {
    if (sharesColumns) return mover.run({0, rows}, {across.size, tasks, task});
    mover.run({rows, tasks, task}, {0, across.size});
  });
  return mover.wrongIndex();
}

}  // namespace
}  // namespace ferrule::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::dense {

HWY_EXPORT(copyStridedHere);
HWY_EXPORT(moveByIndicesHere);

void copyStrided(const plugin::Call& call, StridedLoop& loop, int64_t size, const void* from, void* to) {
  HWY_DYNAMIC_DISPATCH(copyStridedHere)(call, loop, size, from, to);
}

std::optional<int64_t> moveByIndices(const plugin::Call& call, IndexedMove& move) {
  return HWY_DYNAMIC_DISPATCH(moveByIndicesHere)(call, move);
}

}  // namespace ferrule::dense
#endif
