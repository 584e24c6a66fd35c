#pragma once

#include <ferrule/plugin.hpp>

namespace ferrule::ops {

/// NMS in which each box has a category: see docs/operators.md.
class BatchedNms {
 public:
  static constexpr const char* kName = "ferrule::BatchedNms";
  static constexpr const char* kUris = "cpu:// opencl://* cuda://*";

  void define(plugin::Definition& op) const;

 private:
  void runOnCpu(const plugin::Call& call) const;
};

}  // namespace ferrule::ops
