#pragma once

#include <cstddef>
#include <cstdint>

namespace ferrule::cpu {

/// Calls `work(user, worker)` for each worker below `count`, on the caller and on the process's pool, and waits.
///
/// Any number of threads may call it at once, also from inside `work`. The caller does whatever no pool thread has
/// taken, so a busy pool never blocks it. Idle threads sleep, and a child of `fork` starts its own. No library's pool
/// does all of that and is clean under ThreadSanitizer.
void runOnPool(int32_t count, void (*work)(void* user, size_t worker), void* user) noexcept;

}  // namespace ferrule::cpu
