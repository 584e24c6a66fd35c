#pragma once

#include <ferrule/plugin.hpp>

#include <array>
#include <cstdint>
#include <string>

#include "grid_sample_cpu.hpp"

namespace ferrule::ops {

/// What every spelling of grid sampling has: see docs/operators.md.
class GridSampleBase {
 public:
  static constexpr const char* kUris = "cpu:// opencl://* cuda://*";

  void define(plugin::Definition& op) const;

 protected:
  int64_t mode_ = 0;
  int64_t padding_ = 0;
  int64_t alignCorners_ = 0;

 private:
  Sampling samplingOf(const plugin::TensorView& x) const;
  void runOnCpu(const plugin::Call& call) const { gridSampleOnCpu(call, samplingOf(call.input(0))); }
  void runWithChannelsLast(const plugin::Call& call) const {
    gridSampleWithChannelsLast(call, samplingOf(call.input(0)));
  }
};

/// ONNX's, of every opset.
class GridSample : public GridSampleBase {
 public:
  static constexpr const char* kName = "GridSample";

  void fields(plugin::FieldList& field);
  void setUp(const FerruleHost& host);

 private:
  std::string modeName_ = "linear";
  std::string paddingName_ = "zeros";
};

/// mmdeploy's, with the modes as PyTorch's numbers.
class GridSampler : public GridSampleBase {
 public:
  static constexpr const char* kName = "grid_sampler";
  static constexpr std::array kDomains{"mmdeploy", "mmcv"};

  void fields(plugin::FieldList& field);
  void setUp(const FerruleHost& host) const;
};

}  // namespace ferrule::ops
