/// The strides that each layout has, and those that an operator can work with.
#pragma once

#include <ferrule/tensor.hpp>

#include "format/format.hpp"

namespace ferrule::detail {

/// With channels last, `pitch` is the distance between pixels; 0 packs them.
FERRULE_API Shape stridesOf(const Shape& shape, bool channelsLast, int64_t pitch = 0);

/// The distance between the pixels of a tensor that has its channels last.
int64_t pitchOf(const Shape& shape, const Shape& strides);

/// Whether two sets of strides reach the same elements. An axis of one element may have any.
bool areAlike(const Shape& shape, const Shape& a, const Shape& b);

/// How many elements lie from a tensor's first to its last.
int64_t spanOf(const Shape& shape, const Shape& strides);

/// The strides that some readers or a writer take. No stride may be negative.
struct StrideRule {
  static StrideRule of(const format::PlanInputT& input);
  static StrideRule of(const format::PlanOutputT& output);

  /// Takes only what `other` takes too.
  void add(const StrideRule& other);

  bool takes(const Shape& shape, const Shape& strides) const;

  /// Strides that it takes, with those of the axes of one element as its kernels expect them.
  Shape tidied(const Shape& shape, const Shape& strides) const;

  int32_t stridedAxes = FERRULE_MAX_RANK;  ///< The axes after these are dense.
  bool channelsLast = false;
};

}  // namespace ferrule::detail
