#pragma once

#include <ferrule/export.hpp>

namespace ferrule::detail {

/// Marks work in plugins, drivers and runtimes, whose static objects `exit` destroys under any thread that still uses
/// them. So the main thread's `exit` first waits for this work, and other threads then sleep before or after theirs.
/// Both waits end after a few seconds, since a destructor may join such a thread. It may be nested.
class FERRULE_API ExitGuard {
 public:
  ExitGuard() noexcept;
  ~ExitGuard();
  ExitGuard(const ExitGuard&) = delete;
  ExitGuard& operator=(const ExitGuard&) = delete;
};

}  // namespace ferrule::detail
