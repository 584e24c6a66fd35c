#pragma once

#include <ferrule/cpu_launch.h>

namespace ferrule::cpu {

/// A kernel with its arguments.
struct PackedCall {
  void operator()(FerruleCpuLaunch& launch) const { function(values, codes, count, nullptr, nullptr, &launch); }

  TVMBackendPackedCFunc function;
  TVMValue* values;
  int* codes;
  int count;
};

/// Runs the launch's blocks one after another on the calling thread, with a fiber for each thread of a block. The
/// fibers stay with the calling thread for its next launch.
void runOnFibers(const PackedCall& call, const FerruleCpuLaunch& launch, bool isBackwards);

}  // namespace ferrule::cpu
