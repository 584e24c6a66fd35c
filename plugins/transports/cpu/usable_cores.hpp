#pragma once

#include <cstdint>
#include <string>

namespace ferrule::cpu {

/// The cores of the calling thread's affinity, or fewer under a cgroup's quota. The quota is read once in a process.
int32_t usableCores() noexcept;

/// The least CPU quota of this process's cgroups and their ancestors, of version 1 or 2, rounded up to whole cores.
/// INT32_MAX where none can be read. `root` is put before every path.
int32_t coresOfQuota(const std::string& root = "");

}  // namespace ferrule::cpu
