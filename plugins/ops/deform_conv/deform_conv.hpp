/// Deformable convolution in its spellings: see docs/operators.md.
#pragma once

#include <ferrule/plugin.hpp>

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "deform_conv_cpu.hpp"

namespace ferrule::ops {

class DeformConvBase {
 public:
  static constexpr const char* kUris = "cpu:// opencl://* cuda://*";

  void prepare(std::span<const plugin::TensorView> constants);

 protected:
  struct Inputs {
    plugin::Input x;
    plugin::Input weight;
    plugin::Input offset;
    plugin::Input bias;
    plugin::Input mask;
  };

  void configure(ConvPositions positions);
  void defineConv(plugin::Definition& op, const Inputs& inputs, TensorLayout imageLayout) const;

  std::vector<int64_t> strides_{1, 1};
  std::vector<int64_t> pads_{0, 0, 0, 0};  ///< Top, left, bottom, right.
  std::vector<int64_t> dilations_{1, 1};
  int64_t groups_ = 1;
  int64_t offsetGroups_ = 1;

 private:
  void defineKernels(plugin::Definition& op, const Inputs& inputs, plugin::Output y) const;
  void runOnCpu(const plugin::Call& call) const;

  ConvStyle style_{};
  std::vector<PanelRow> packedWeights_;  ///< Empty unless the weights are a constant.
};

class DeformConv : public DeformConvBase {
 public:
  static constexpr const char* kName = "DeformConv";
  static constexpr const char* kVersion = "19";

  void fields(plugin::FieldList& field);
  void setUp(const FerruleHost& host);
  void define(plugin::Definition& op) const;

 private:
  std::vector<int64_t> kernelShape_;
};

/// TensorRT's and mmcv's differ only in their names.
class ModulatedDeformConv : public DeformConvBase {
 public:
  void setUp(const FerruleHost& host);
  void define(plugin::Definition& op) const;

 protected:
  void namedFields(plugin::FieldList& field, const char* groups, const char* offsetGroups);

 private:
  std::vector<int64_t> padding_{0, 0};
};

struct TensorRtDeformConv : ModulatedDeformConv {
  static constexpr const char* kName = "ModulatedDeformConv2d";
  static constexpr auto kDomains = plugin::kTensorRtDomains;
  static constexpr std::array kVersions{"1", "2"};

  void fields(plugin::FieldList& field) { namedFields(field, "group", "deformable_group"); }
};

struct MmcvDeformConv : ModulatedDeformConv {
  static constexpr const char* kName = "MMCVModulatedDeformConv2d";
  static constexpr std::array kDomains{"mmdeploy", "mmcv"};

  void fields(plugin::FieldList& field) { namedFields(field, "groups", "deform_groups"); }
};

}  // namespace ferrule::ops
