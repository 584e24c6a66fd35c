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

void StridedLoop::flatten(size_t tensors, OffsetTables& tables) {
  constexpr int64_t kFew = 64;
  if (rank_ < 3 || rows().size * columns().size > kFew || count_ < 16 * kFew) return;
  Axis flat;
  size_t first = rank_;
  const auto isNear = [](int64_t stride) { return std::abs(stride) < 1 << 22; };
  while (first > 1 && axes_[first - 1].strides[0] == flat.size &&
         flat.size * axes_[first - 1].size <= std::ssize(tables[0]) &&
         std::ranges::all_of(axes_[first - 1].strides, isNear))
    flat.size *= axes_[--first].size;
  if (first + 2 > rank_) return;
  for (size_t tensor = 0; tensor < tensors; ++tensor) {
    int32_t* table = tables[tensor].data();
    tables[tensor].fill(0);
    int64_t filled = 1;
    for (size_t axis = rank_; axis-- > first; filled *= axes_[axis].size) {
      for (int64_t i = filled; i < filled * axes_[axis].size; ++i)
        table[i] = table[i - filled] + static_cast<int32_t>(axes_[axis].strides[tensor]);
    }
    const auto isUneven = [&](int32_t a, int32_t b) { return b - a != table[1]; };
    flat.strides[tensor] = std::adjacent_find(table, table + filled, isUneven) == table + filled ? table[1] : kByTable;
  }
  axes_[first] = flat;
  rank_ = first + 1;
}

StridedLoop::Offsets StridedLoop::offsetsOf(int64_t index, size_t skipped) const {
  Offsets offsets{};
  for (size_t axis = rank_ - skipped; axis-- > 0 && index > 0; index /= axes_[axis].size) {
    const int64_t place = index % axes_[axis].size;
    for (size_t i = 0; i < offsets.size(); ++i) offsets[i] += place * axes_[axis].strides[i];
  }
  return offsets;
}

bool StridedLoop::isContiguous(size_t tensor, int64_t height, int64_t width) const {
  return (width == 1 || columns().strides[tensor] == 1) && (height == 1 || rows().strides[tensor] == width);
}

StridedLoop StridedLoop::read(const int64_t*& values) {
  const int64_t rank = *values++;
  const int64_t tensors = *values++;
  StridedLoop loop;
  for (int64_t left = rank; left > 0; --left, values += 1 + tensors) {
    Axis axis{values[0]};
    std::copy_n(values + 1, tensors, axis.strides.begin());
    loop.add(axis);
  }
  return loop;
}

StridedLoop::Axis broadcastAxis(const plugin::Call& call, int inputs, int back) {
  StridedLoop::Axis axis{call.output(0).dim(back), {call.output(0).stride(back)}};
  for (int i = 0; i < inputs; ++i) {
    const plugin::TensorView x = call.input(i);
    axis.strides[i + 1] = -back <= x.rank() && x.dim(back) != 1 ? x.stride(back) : 0;
  }
  return axis;
}

StridedLoop broadcastLoop(const plugin::Call& call, int inputs) {
  StridedLoop loop;
  for (int back = -call.output(0).rank(); back < 0; ++back) loop.add(broadcastAxis(call, inputs, back));
  loop.simplify();
  return loop;
}

bool isChainCode(int code) {
  static constexpr std::array kCodes{kAbs,        kNeg,     kFloor, kCeil,      kLog,  kSin,         kCos,       kPow,
                                     kReciprocal, kSqrt,    kRelu,  kLeakyRelu, kClip, kHardSigmoid, kHardSwish, kExp,
                                     kErf,        kSigmoid, kTanh,  kSwish,     kGelu, kGeluByTanh,  kAdd,       kSub,
                                     kMul,        kDiv,     kMin,   kMax,       kPRelu};
  return std::ranges::count(kCodes, code) != 0;
}

}  // namespace ferrule::dense
