/// How a portable kernel that was compiled for the CPU is called, as a function of func_registry.h.
///
/// Its arguments are handles, integers and floats, and its resource is a FerruleCpuLaunch. Without a resource it runs
/// nothing, and its result is a string: 'b' if it has a barrier and '-' if not, and then for each parameter 'p'
/// (a pointer), 'i' (an int), 'l' (an Int64), 'f' (a float) or '?'.
#ifndef FERRULE_CPU_LAUNCH_H_
#define FERRULE_CPU_LAUNCH_H_

#include "func_registry.h"

typedef struct FerruleCpuLaunch {
  int32_t grid[3];
  int32_t block[3];
  /// The blocks to run, counted along x first.
  int64_t firstBlock;
  int64_t endBlock;
  void* sharedMem;
  int32_t thread[3];  ///< Zeros, without `barrier`.
  int32_t leads;      ///< Whether `thread` is the first of its block to return from each barrier.
  /// With this, which a kernel with a barrier needs, the call runs `thread` of one block alone. It returns when every
  /// other thread of the block has called it or ended. All of them run on one thread of the system, one at a time.
  void (*barrier)(struct FerruleCpuLaunch* self);
} FerruleCpuLaunch;

#endif  // FERRULE_CPU_LAUNCH_H_
