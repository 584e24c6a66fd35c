/// RoiAlign in its spellings: see docs/operators.md.
#pragma once

#include <ferrule/plugin.hpp>

#include <array>
#include <cstdint>
#include <string>

#include "roi_plan.hpp"

namespace ferrule::ops {

class RoiAlignBase {
 public:
  static constexpr const char* kUris = "cpu:// opencl://* cuda://*";

  void define(plugin::Definition& op) const;

 protected:
  void commonFields(plugin::FieldList& field);
  /// `mode` is one of roi_align_common.h's. Without `hasIndices`, each box starts with its image.
  void configure(int mode, bool isAligned, bool hasIndices);

 private:
  void runOnCpu(const plugin::Call& call) const;

  int64_t outputHeight_ = 1;
  int64_t outputWidth_ = 1;
  int64_t samplingRatio_ = 0;
  float spatialScale_ = 1;
  RoiStyle style_{};
};

/// ONNX's, from opset 16 on.
class RoiAlign : public RoiAlignBase {
 public:
  static constexpr const char* kName = "RoiAlign";
  static constexpr const char* kVersion = "16";

  void fields(plugin::FieldList& field);
  void setUp(const FerruleHost& host);

 protected:
  std::string mode_ = "avg";
  std::string transformation_ = "half_pixel";
};

/// ONNX's before opset 16, which has no half-pixel shift.
class RoiAlign10 : public RoiAlign {
 public:
  static constexpr const char* kVersion = "10";

  RoiAlign10() { transformation_ = "output_half_pixel"; }
};

class TensorRtRoiAlign : public RoiAlignBase {
 public:
  static constexpr const char* kName = "ROIAlign_TRT";
  static constexpr auto kDomains = plugin::kTensorRtDomains;
  static constexpr std::array kVersions{"1", "2"};

  void fields(plugin::FieldList& field);
  void setUp(const FerruleHost& host);

 private:
  int64_t mode_ = 1;
  int64_t transformation_ = 1;
};

class MmcvRoiAlign : public RoiAlignBase {
 public:
  static constexpr const char* kName = "MMCVRoiAlign";
  static constexpr std::array kDomains{"mmcv", "mmdeploy"};

  void fields(plugin::FieldList& field);
  void setUp(const FerruleHost& host);

 private:
  std::string mode_ = "avg";
  int64_t aligned_ = 1;
};

}  // namespace ferrule::ops
