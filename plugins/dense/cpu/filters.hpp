/// A convolution's weights in the order in which the CPU's kernels read them.
#pragma once

#include <cstdint>
#include <memory>

namespace ferrule::dense {

/// The weights that lie side by side: a cache line, and a whole number of any processor's vectors.
inline constexpr int64_t kBlock = 16;

constexpr int64_t wholeBlocks(int64_t count) {
  return (count + kBlock - 1) / kBlock * kBlock;
}

/// Where the model has its weights, in elements.
struct FilterShape {
  int64_t groups = 1;
  int64_t filters = 0;   ///< Of a group.
  int64_t channels = 0;  ///< Likewise.
  int64_t taps = 1;      ///< They are next to each other.
  int64_t filterStride = 0;
  int64_t channelStride = 0;
};

/// Each block of a group's filters has a line of kBlock weights for each step of a kernel. A step takes one tap of one
/// channel. Where a few filters would leave much of a wide vector empty it takes two channels, and a line has eight
/// filters' weights for both.
class PackedFilters {
 public:
  enum Order : uint8_t { kByTap, kByChannel };

  PackedFilters() = default;
  /// Has the channels of a step as `spread`. The weights are zeros. `bias` may be null.
  PackedFilters(const FilterShape& shape, Order order, int64_t spread, const float* bias);

  /// From and to the model's order.
  void pack(const float* weights);
  void unpack(float* weights) const;

  explicit operator bool() const { return data_ != nullptr; }
  const FilterShape& shape() const { return shape_; }
  int64_t spread() const { return spread_; }
  int64_t stepsOfTap() const { return (shape_.channels + spread_ - 1) / spread_; }
  int64_t blocks() const { return wholeBlocks(shape_.filters * spread_) / kBlock; }
  int64_t blockStride() const { return blockStride_; }

  /// A filter's weight for the first step.
  float* filter(int64_t group, int64_t index) const {
    const int64_t lane = index * spread_;
    return data_.get() + (group * blocks() + lane / kBlock) * blockStride_ + lane % kBlock;
  }

  /// How far from that its weight for a tap of a channel is.
  int64_t offsetOf(int64_t tap, int64_t channel) const {
    const int64_t step = channel / spread_;
    return (order_ == kByTap ? tap * stepsOfTap() + step : step * shape_.taps + tap) * kBlock + channel % spread_;
  }

  /// A whole vector can be read from any of them.
  float* bias(int64_t group) const { return filter(shape_.groups, 0) + group * blocks() * kBlock; }

 private:
  /// Calls `visit(packed weight, its index in the model)`.
  void forEachWeight(const auto& visit) const;

  FilterShape shape_;
  Order order_ = kByTap;
  int64_t spread_ = 1;
  int64_t blockStride_ = 0;
  std::shared_ptr<float> data_;
};

}  // namespace ferrule::dense
