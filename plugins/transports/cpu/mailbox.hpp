#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace ferrule::cpu {

/// One worker's part of a job.
struct Share {
  void (*work)(void* user, size_t worker) = nullptr;
  void* user = nullptr;
  int32_t worker = 0;

  void run() const { work(user, worker); }
};

/// Hands shares from one sender at a time to one thread, through one cache line. Whoever waits spins for a while and
/// then sleeps, and only then does the other side make a system call. It must outlive the thread that serves it.
class Mailbox {
 public:
  /// The sender must call `finish` before anyone posts again.
  void post(const Share& share) noexcept;

  /// Runs the posted share on this thread, unless the serving thread has started it.
  void runIfNotStarted() noexcept;

  /// After `runIfNotStarted`, waits until the share is done.
  void finish() noexcept;

  /// Runs the shares that are posted, for ever.
  [[noreturn]] void serve() noexcept;

 private:
  enum class State : int32_t {
    kEmpty,
    kAsleep,  ///< Empty, and the serving thread sleeps.
    kPosted,
    kRunning,
    kAwaited,  ///< Running, and the sender sleeps.
  };

  bool change(State from, State to) noexcept { return state_.compare_exchange_strong(from, to); }
  void changeAndWake(State to, State sleeping) noexcept;
  void sleepWhile(State state) noexcept;

  std::atomic<State> state_ = State::kEmpty;
  Share share_;
};

}  // namespace ferrule::cpu
