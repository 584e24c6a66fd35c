// Copies elements of any size. Highway includes this once for each target.
#if defined(FERRULE_DENSE_ELEMENTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_DENSE_ELEMENTS_INL_H_
#undef FERRULE_DENSE_ELEMENTS_INL_H_
#else
#define FERRULE_DENSE_ELEMENTS_INL_H_
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <cstring>

#include "cpu/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::dense::HWY_NAMESPACE {

/// Calls `visit(T{})` with the unsigned integer of `size` bytes.
template <class Visit>
HWY_INLINE void withIntegerOfSize(int64_t size, const Visit& visit) {
  if (size == 1) return visit(uint8_t{});
  if (size == 2) return visit(uint16_t{});
  return size == 4 ? visit(uint32_t{}) : visit(uint64_t{});
}

/// The same as `copyBlock`, for elements of `size` bytes. The strides count elements.
inline void copyElements(int64_t size, Block<const std::byte> from, Block<std::byte> to, int64_t rows,
                         int64_t columns) {
  if (size == sizeof(float))
    return copyBlock({reinterpret_cast<const float*>(from.first), from.rowStride, from.columnStride},
                     {reinterpret_cast<float*>(to.first), to.rowStride, to.columnStride}, rows, columns);
  withIntegerOfSize(size, [&]<class T>(T /*type*/) HWY_ATTR {
    for (int64_t row = 0; row < rows; ++row) {
      const T* source = reinterpret_cast<const T*>(from.first) + row * from.rowStride;
      T* target = reinterpret_cast<T*>(to.first) + row * to.rowStride;
      if (to.columnStride == 1 && from.columnStride == 1) {
        std::memmove(target, source, columns * sizeof(T));
      } else if (to.columnStride == 1 && from.columnStride == 0) {
        const T value = *source;
#pragma omp simd
        for (int64_t i = 0; i < columns; ++i) target[i] = value;
      } else {
        for (int64_t i = 0; i < columns; ++i) target[i * to.columnStride] = source[i * from.columnStride];
      }
    }
  });
}

}  // namespace ferrule::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
