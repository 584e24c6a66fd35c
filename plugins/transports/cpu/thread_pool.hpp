#pragma once

#include <cstddef>
#include <cstdint>

namespace ferrule::cpu {

inline constexpr int32_t kMostThreads = 1024;

/// Calls `work(user, worker)` for each worker below `count`, on the caller and on the process's pool, and waits.
///
/// Worker 0 is the caller, and each other stays on one thread from call to call while that is free. With the threads
/// awake, a call takes no lock and makes no system call. Idle threads sleep, and a child of `fork` starts its own.
///
/// Any number of threads may call it at once, also from inside `work`. The pool's threads fill only the cores that the
/// callers leave, and a caller runs the workers that no thread has started, so it never waits for another's work.
void runOnPool(int32_t count, void (*work)(void* user, size_t worker), void* user) noexcept;

}  // namespace ferrule::cpu
