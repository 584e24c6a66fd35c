#pragma once

#include <ferrule/abi.h>
#include <ferrule/export.hpp>

#include <cstdint>

namespace ferrule::detail {

/// Runs `task` once for each index below `count`, with worker numbers below `workers`, and waits. It allocates nothing.
///
/// Worker k starts on the k-th of equal, contiguous ranges, so that loops over the same rows keep them in the same
/// core's cache. It then takes what the others have left. With one worker or one index, `threads` is not used.
FERRULE_API void parallelFor(const FerruleThreads& threads, int32_t workers, int64_t count, FerruleTask task,
                             void* user);

}  // namespace ferrule::detail
