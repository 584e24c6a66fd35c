/// Multi-scale deformable attention in its spellings: see docs/operators.md.
#pragma once

#include <ferrule/plugin.hpp>

#include <array>
#include <cstdint>

namespace ferrule::ops {

class DeformAttentionBase {
 public:
  static constexpr const char* kUris = "cpu:// opencl://* cuda://*";

 protected:
  /// With `joinsHeads`, the output is [N, Q, M·D] rather than [N, Q, M, D].
  static void defineAttention(plugin::Definition& op, bool joinsHeads);

 private:
  void runOnCpu(const plugin::Call& call) const;
};

class TensorRtDeformAttention : public DeformAttentionBase {
 public:
  static constexpr const char* kName = "MultiscaleDeformableAttnPlugin_TRT";
  /// NVIDIA's TAO toolkit writes the last.
  static constexpr std::array kDomains{"TRT", "trt", "trt.plugins", "", "nvidia"};
  static constexpr std::array kVersions{"1", "2"};

  void define(plugin::Definition& op) const { defineAttention(op, false); }
};

class MmcvDeformAttention : public DeformAttentionBase {
 public:
  static constexpr const char* kName = "mmdeploy::MMCVMultiScaleDeformableAttention";

  void fields(plugin::FieldList& field) { field("im2col_step", unusedStep_); }
  void define(plugin::Definition& op) const { defineAttention(op, true); }

 private:
  int64_t unusedStep_ = 64;
};

}  // namespace ferrule::ops
