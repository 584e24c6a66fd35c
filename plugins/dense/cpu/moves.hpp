/// The CPU's kernels that only move elements, of any size.
#pragma once

#include <optional>

#include "cpu/loops.hpp"

namespace ferrule::dense {

/// The loop's first tensor is `to`, and its second `from`. The elements have `size` bytes.
void copyStrided(const plugin::Call& call, StridedLoop& loop, int64_t size, const void* from, void* to);

/// Each element of a list has its place in a table: where the loop says, and from there along the axes that its indices
/// name. A gather reads the table, and a scatter writes it.
struct IndexedMove {
  enum Tensor : uint8_t { kList, kTable, kIndices };

  StridedLoop loop;
  /// The size and the table's stride of each axis that has an index.
  std::span<const int64_t> axes;
  int64_t indexStride;  ///< Between the indices of one element.
  plugin::TensorView list;
  plugin::TensorView table;
  plugin::TensorView indices;
  bool scatters;
};

/// Gives an index that is out of range, if there is one. Of the elements for one place, a scatter leaves the last.
std::optional<int64_t> moveByIndices(const plugin::Call& call, IndexedMove& move);

}  // namespace ferrule::dense
