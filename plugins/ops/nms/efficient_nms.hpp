#pragma once

#include <ferrule/plugin.hpp>

#include <cstdint>
#include <optional>

namespace ferrule::ops {

/// TensorRT's EfficientNMS_TRT: see docs/operators.md.
class EfficientNms {
 public:
  static constexpr const char* kName = "EfficientNMS_TRT";
  static constexpr auto kDomains = plugin::kTensorRtDomains;
  static constexpr const char* kUris = "cpu:// opencl://* cuda://*";

  void fields(plugin::FieldList& field);
  void setUp(const FerruleHost& host);
  void define(plugin::Definition& op) const;

 private:
  void runOnCpu(const plugin::Call& call) const;

  float scoreThreshold_ = 0.5F;
  float iouThreshold_ = 0.5F;
  int64_t rows_ = 100;
  int64_t background_ = -1;
  int64_t isLogit_ = 0;
  int64_t isAgnostic_ = 0;
  int64_t boxCoding_ = 0;
  /// TensorRT's comparisons include equality. These are the floats below its thresholds, which must be exceeded.
  std::optional<float> scoreFloor_;
  float iouFloor_ = 0;
};

}  // namespace ferrule::ops
