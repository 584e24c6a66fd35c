#include "cpu/loops.hpp"

#include <algorithm>
#include <utility>

#include "elementwise/functions.h"

namespace ferrule::dense {

void StridedLoop::add(const Axis& axis) {
  count_ *= axis.size;
  if (axis.size > 1) axes_[rank_++] = axis;
}

void StridedLoop::endWith(const Axis& rows, const Axis& columns) {
  count_ *= rows.size * columns.size;
  axes_[rank_++] = rows;
  axes_[rank_++] = columns;
}

void StridedLoop::simplify() {
  for (size_t i = 1; i < rank_; ++i) {
    for (size_t k = i; k > 0 && axes_[k - 1].strides[0] < axes_[k].strides[0]; --k) std::swap(axes_[k - 1], axes_[k]);
  }
  size_t kept = 0;
  for (size_t i = 0; i < rank_; ++i) {
    const Axis inner = axes_[i];
    const auto continues = [&](int64_t outer, int64_t own) { return outer == own * inner.size; };
    if (kept > 0 && std::ranges::equal(axes_[kept - 1].strides, inner.strides, continues)) {
      axes_[kept - 1] = {axes_[kept - 1].size * inner.size, inner.strides};
    } else {
      axes_[kept++] = inner;
    }
  }
  for (rank_ = kept; rank_ < 2; ++rank_) axes_[1] = std::exchange(axes_[0], {});
}

void StridedLoop::takeAsRows(size_t tensor) {
  const auto isContiguous = [&](const Axis& axis) { return axis.strides[tensor] == 1; };
  const auto outer = std::span(axes_).first(rank_ - 1);
  const auto found = std::ranges::find_if(outer, isContiguous);
  if (!isContiguous(columns()) && found != outer.end()) std::rotate(found, found + 1, outer.end());
}

StridedLoop::Offsets StridedLoop::offsetsOf(int64_t index, size_t skipped) const {
  Offsets offsets{};
  for (size_t axis = rank_ - skipped; axis-- > 0 && index > 0; index /= axes_[axis].size) {
    const int64_t place = index % axes_[axis].size;
    for (size_t i = 0; i < offsets.size(); ++i) offsets[i] += place * axes_[axis].strides[i];
  }
  return offsets;
}

bool isChainCode(int code) {
  static constexpr std::array kCodes{kReciprocal, kSqrt, kRelu,    kLeakyRelu, kClip,  kHardSigmoid, kHardSwish,
                                     kExp,        kErf,  kSigmoid, kTanh,      kSwish, kGelu,        kGeluByTanh,
                                     kAdd,        kSub,  kMul,     kDiv,       kMin,   kMax,         kPRelu};
  return std::ranges::count(kCodes, code) != 0;
}

}  // namespace ferrule::dense
