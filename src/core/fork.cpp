#include "core/fork.hpp"

#include <pthread.h>

#include <atomic>
#include <thread>

namespace ferrule::detail {
namespace {

constinit std::atomic<uint32_t> forks = 0;
constinit std::mutex guardsMutex;
constinit ForkGuard* firstGuard = nullptr;

}  // namespace

struct ForkHandlers {
  using Step = ForkGuard::Step;

  /// Gives the guard at which it stopped.
  static const ForkGuard* apply(Step step, const ForkGuard* end = nullptr) {
    const ForkGuard* guard = firstGuard;
    while (guard != end && guard->act_(guard->mutex_, step)) guard = guard->next_;
    return guard;
  }

  /// Takes all or none, since other threads nest these mutexes in orders of their own.
  static void before() {
    for (guardsMutex.lock(); const ForkGuard* held = apply(Step::kTryLock); guardsMutex.lock()) {
      apply(Step::kUnlock, held);
      guardsMutex.unlock();
      std::this_thread::yield();
    }
  }

  static void inParent() {
    apply(Step::kUnlock);
    guardsMutex.unlock();
  }

  static void inChild() {
    ++forks;
    apply(Step::kRenew);
    guardsMutex.unlock();
  }
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): a C function.
[[maybe_unused]] static const int kAtFork =
    pthread_atfork(ForkHandlers::before, ForkHandlers::inParent, ForkHandlers::inChild);

uint32_t forkCount() noexcept {
  return forks.load(std::memory_order_relaxed);
}

ForkGuard::ForkGuard(void* mutex, Act act) noexcept : mutex_(mutex), act_(act) {
  const std::scoped_lock lock(guardsMutex);
  next_ = firstGuard;
  if (next_ != nullptr) next_->previous_ = this;
  firstGuard = this;
}

ForkGuard::~ForkGuard() {
  const std::scoped_lock lock(guardsMutex);
  (previous_ != nullptr ? previous_->next_ : firstGuard) = next_;
  if (next_ != nullptr) next_->previous_ = previous_;
}

}  // namespace ferrule::detail
