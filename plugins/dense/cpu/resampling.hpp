/// The CPU's pools and Resize. Their images have their channels last.
#pragma once

#include <ferrule/plugin/call.hpp>

#include "cpu/images.hpp"

namespace ferrule::dense {

struct PoolWork {
  Images x;
  Images y;
  Sliding rows;
  Sliding columns;
  bool isMax;
  /// On each axis, the end of the padding that an average counts; -1 to count none.
  int64_t rowEnd;
  int64_t columnEnd;
};

void poolImages(const plugin::Call& call, const PoolWork& work);

struct ResizeWork {
  Images x;
  Images y;
  /// For each output row and column, `pitch` numbers: its first input, how many it blends, and their weights as floats.
  const int32_t* rows;
  const int32_t* columns;
  int64_t pitch;
};

void resizeImages(const plugin::Call& call, const ResizeWork& work);

}  // namespace ferrule::dense
