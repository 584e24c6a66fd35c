#include "cpu/filters.hpp"

#include <algorithm>

#include "cpu/weight_memory.hpp"

namespace ferrule::dense {

PackedFilters::PackedFilters(const FilterShape& shape, Order order, int64_t spread, const float* bias)
    : shape_(shape),
      order_(order),
      spread_(spread),
      // Blocks that are an odd number of lines apart do not evict each other.
      blockStride_((shape.taps * stepsOfTap() | 1) * kBlock),
      data_(allocateZeros(shape.groups * blocks() * (blockStride_ + kBlock) + kBlock)) {
  for (int64_t group = 0; bias != nullptr && group < shape.groups; ++group)
    std::copy_n(bias + group * shape.filters, shape.filters, this->bias(group));
}

void PackedFilters::forEachWeight(const auto& visit) const {
  const int64_t inBlock = kBlock / spread_;
  const int64_t tapStride = offsetOf(1, 0);
  for (int64_t group = 0; group < shape_.groups; ++group) {
    for (int64_t first = 0; first < shape_.filters; first += inBlock) {
      const int64_t count = std::min(inBlock, shape_.filters - first);
      float* block = filter(group, first);
      for (int64_t channel = 0; channel < shape_.channels; ++channel) {
        float* line = block + offsetOf(0, channel);
        const int64_t index = (group * shape_.filters + first) * shape_.filterStride + channel * shape_.channelStride;
        for (int64_t tap = 0; tap < shape_.taps; ++tap, line += tapStride) {
          for (int64_t i = 0; i < count; ++i) visit(line[i * spread_], index + tap + i * shape_.filterStride);
        }
      }
    }
  }
}

void PackedFilters::pack(const float* weights) {
  forEachWeight([=](float& packed, int64_t index) { packed = weights[index]; });
}

void PackedFilters::unpack(float* weights) const {
  forEachWeight([=](float packed, int64_t index) { weights[index] = packed; });
}

}  // namespace ferrule::dense
