/// Ending a long build or run early, as Ctrl-C does in Python.
#pragma once

#include <ferrule/export.hpp>

#include <atomic>
#include <exception>

namespace ferrule {

class FERRULE_API Interrupted : public std::exception {
 public:
  const char* what() const noexcept override;
};

/// Once interrupted, the builds, loads and runs within its scope throw `Interrupted` at their next node. Their engines
/// and contexts stay usable.
class FERRULE_API Interrupter {
 public:
  /// Puts the calling thread's calls under `interrupter`, which serves one thread at a time, and forgets an earlier
  /// interruption.
  class FERRULE_API Scope {
   public:
    explicit Scope(Interrupter& interrupter) noexcept;
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Interrupter* outer_;
  };

  /// May be called from any thread, and from a signal handler.
  void interrupt() noexcept;

  /// Throws `Interrupted` if the calling thread's interrupter is.
  static void check() {
    if (hasAnyBeenInterrupted.load(std::memory_order_relaxed)) checkThisThread();
  }

  /// As `FerruleHost::onInterrupt`.
  static bool watch(void (*stop)(void* user), void* user) noexcept;

 private:
  static void checkThisThread();

  static std::atomic<bool> hasAnyBeenInterrupted;
  std::atomic<bool> isInterrupted_ = false;
  std::atomic<int> callers_ = 0;  ///< Of `interrupt`, now.
  std::atomic<void (*)(void*)> stop_ = nullptr;
  void* user_ = nullptr;
};

}  // namespace ferrule
