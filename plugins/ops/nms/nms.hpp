#pragma once

#include <ferrule/plugin.hpp>

#include <cstdint>

namespace ferrule::ops {

/// ONNX's NonMaxSuppression: see docs/operators.md.
class NonMaxSuppression {
 public:
  static constexpr const char* kName = "NonMaxSuppression";
  static constexpr const char* kUris = "cpu:// opencl://* cuda://*";

  void fields(plugin::FieldList& field) { field("center_point_box", centered_); }
  void setUp(const FerruleHost& host) const;
  void define(plugin::Definition& op) const;

 private:
  int flags() const;
  void runOnCpu(const plugin::Call& call) const;

  int64_t centered_ = 0;
};

}  // namespace ferrule::ops
