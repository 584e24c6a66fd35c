#include "binding/strides.hpp"

#include <algorithm>

namespace ferrule::detail {

Shape stridesOf(const Shape& shape, bool channelsLast, int64_t pitch) {
  Shape strides = shape;
  const bool hasPixels = channelsLast && shape.size() > 2;
  int64_t step = hasPixels ? std::max(pitch, shape[1]) : 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    const bool isChannels = hasPixels && axis == 1;
    strides[axis] = isChannels ? 1 : step;
    // Only an empty tensor has extents whose product overflows.
    if (!isChannels && __builtin_mul_overflow(step, shape[axis], &step)) step = 0;
  }
  return strides;
}

int64_t pitchOf(const Shape& shape, const Shape& strides) {
  for (size_t axis = shape.size(); shape.size() > 2 && axis-- > 0;) {
    if (axis != 1 && shape[axis] > 1) return strides[axis];
  }
  return 0;
}

bool areAlike(const Shape& shape, const Shape& a, const Shape& b) {
  bool differ = false;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0) return true;
    differ |= shape[axis] > 1 && a[axis] != b[axis];
  }
  return !differ;
}

int64_t spanOf(const Shape& shape, const Shape& strides) {
  if (std::ranges::count(shape, 0) > 0) return 0;
  int64_t span = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    int64_t reach = 0;
    if (__builtin_mul_overflow(shape[axis] - 1, strides[axis], &reach) || __builtin_add_overflow(span, reach, &span))
      return INT64_MAX;
  }
  return span;
}

StrideRule StrideRule::of(const format::PlanInputT& input) {
  if (input.shape_only || input.channels_last) return {.channelsLast = !input.shape_only};
  return {input.strided_axes};
}

StrideRule StrideRule::of(const format::PlanOutputT& output) {
  if (output.strided || output.channels_last) return {.channelsLast = !output.strided};
  return {0};
}

void StrideRule::add(const StrideRule& other) {
  stridedAxes = std::min(stridedAxes, other.stridedAxes);
  channelsLast |= other.channelsLast;
}

bool StrideRule::takes(const Shape& shape, const Shape& strides) const {
  return areAlike(shape, strides, StrideRule{stridedAxes}.tidied(shape, strides)) &&
         (!channelsLast || areAlike(shape, strides, tidied(shape, strides)));
}

Shape StrideRule::tidied(const Shape& shape, const Shape& strides) const {
  if (channelsLast) return stridesOf(shape, true, pitchOf(shape, strides));
  Shape result = stridesOf(shape, false);
  for (size_t axis = 0; axis < std::min<size_t>(stridedAxes, shape.size()); ++axis)
    result[axis] = std::max<int64_t>(strides[axis], 0);
  return result;
}

}  // namespace ferrule::detail
