#pragma once

#include <ferrule/plugin.hpp>

#include <cstdint>
#include <string>
#include <vector>

#include "letterbox_cpu.hpp"

namespace ferrule::ops {

/// Fits images into a fixed size, pads the rest, and normalizes them into planes: see docs/operators.md.
class Letterbox {
 public:
  static constexpr const char* kName = "ferrule::Letterbox";
  static constexpr const char* kUris = "cpu:// opencl://* cuda://*";

  void fields(plugin::FieldList& field);
  void setUp(const FerruleHost& host);
  void define(plugin::Definition& op) const;

 private:
  void runOnCpu(const plugin::Call& call) const;

  int64_t height_ = 0;
  int64_t width_ = 0;
  float padValue_ = 114;
  std::vector<float> mean_{0, 0, 0};
  std::vector<float> scale_{1 / 255.0F, 1 / 255.0F, 1 / 255.0F};
  int64_t swapRb_ = 0;
  std::string format_ = "packed";
  std::string colorMatrix_ = "bt601";
  std::string colorRange_ = "limited";
  std::string outputType_ = "float32";
  LetterboxStyle style_{};
};

}  // namespace ferrule::ops
