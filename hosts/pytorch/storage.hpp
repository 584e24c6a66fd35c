#pragma once

#include <ferrule/abi.h>

#include <cstdint>

namespace ferrule::pytorch {

/// Whether each element of a torch tensor has memory. `view` starts `offset` elements into a storage of `bytes`.
/// PyTorch checks that when a view is made, but a storage can shrink afterwards, and a fake one has a size but no data.
inline bool liesInStorage(const DLTensor& view, int64_t offset, int64_t bytes) {
  int64_t last = offset;
  int64_t denseStride = 1;
  for (int32_t axis = view.ndim; axis-- > 0;) {
    if (view.shape[axis] == 0) return true;
    last += (view.shape[axis] - 1) * (view.strides != nullptr ? view.strides[axis] : denseStride);
    denseStride *= view.shape[axis];
  }
  const int64_t elementBytes = view.dtype.bits / 8;
  const uintptr_t start = reinterpret_cast<uintptr_t>(view.data) + view.byte_offset - offset * elementBytes;
  return view.data != nullptr && start != 0 && (last + 1) * elementBytes <= bytes;
}

}  // namespace ferrule::pytorch
