/// What a child of `fork`, which has only the thread that called it, must know about its parent's others.
#pragma once

#include <ferrule/export.hpp>

#include <cstdint>
#include <memory>
#include <mutex>

namespace ferrule::detail {

/// How many times `fork` has made this process or its ancestors.
FERRULE_API uint32_t forkCount() noexcept;

/// An entry in the list of the mutexes that `fork` waits for.
class FERRULE_API ForkGuard {
 public:
  enum class Step : uint8_t { kTryLock, kUnlock, kRenew };
  /// False where the mutex is held.
  using Act = bool (*)(void* mutex, Step step);

  ForkGuard(void* mutex, Act act) noexcept;
  ~ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;

 private:
  friend struct ForkHandlers;

  void* mutex_;
  Act act_;
  ForkGuard* previous_ = nullptr;
  ForkGuard* next_ = nullptr;
};

/// A mutex that a child finds free, with what it guards whole. Its holder must not fork, or wait for a thread that may.
template <class Mutex>
class ForkSafe : public Mutex {
 private:
  static bool act(void* untyped, ForkGuard::Step step) {
    auto* mutex = static_cast<Mutex*>(untyped);
    if (step == ForkGuard::Step::kTryLock) return mutex->try_lock();
    // A recursive mutex knows its owner by a thread's id, which is another in the child.
    step == ForkGuard::Step::kUnlock ? mutex->unlock() : void(std::construct_at(mutex));
    return true;
  }

  ForkGuard guard_{static_cast<Mutex*>(this), act};
};

}  // namespace ferrule::detail
