/// Deformable attention as exporters spell it, with a GridSample for each level: see docs/operators.md.
#pragma once

#include <ferrule/plugin.hpp>

#include <cstdint>
#include <string>

#include "point_sums.hpp"

namespace ferrule::ops {

class WeightedGridSample {
 public:
  static constexpr const char* kName = "ferrule::WeightedGridSample";
  static constexpr const char* kUris = "cpu:// opencl://* cuda://*";

  static std::string patterns();

  void fields(plugin::FieldList& field) {
    field("channels_last", channelsLast_);
    field("reshapes", reshapes_);
  }

  void define(plugin::Definition& op) const;

  /// The values of the CPU's tactic. Pixels and points are those of all the levels; the stride is the weights'.
  enum Value : uint8_t { kLevels, kPixels, kPoints, kBatchStride };

  /// The CPU's workspace, as formulas or as numbers. A task copies up to kMostDepth channels of every level.
  template <class Number>
  struct Layout {
    static constexpr int64_t kPixelBytes = kMostDepth * 4;

    Layout(Number pixels, Number points, Number workers) : batch(points, points * 0 + kPixelBytes) {
      copyAt = batch.scratchBytes + batch.rows * kPixelBytes;
      scratchBytes = copyAt + pixels * kPixelBytes;
      bytes = batch.tableBytes + workers * scratchBytes;
    }

    BatchLayout<Number> batch;
    Number copyAt;  ///< Before its copy, a worker has a batch's scratch and sums.
    Number scratchBytes;
    Number bytes;
  };

 private:
  void runOnCpu(const plugin::Call& call) const;

  int64_t channelsLast_ = 0;
  int64_t reshapes_ = 0;  ///< How many inputs at the end are the shapes of a pattern's Reshape nodes.
};

}  // namespace ferrule::ops
