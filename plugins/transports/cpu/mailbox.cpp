#include "mailbox.hpp"

#include <hwy/cache_control.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>

namespace ferrule::cpu {
namespace {

/// Waking a sleeping thread takes tens of microseconds, so a thread watches for this long before it sleeps.
constexpr std::chrono::microseconds kSpinTime(200);

template <class Ready>
bool spinUntil(const Ready& ready) {
  for (auto deadline = std::chrono::steady_clock::time_point::max();;) {
    for (int i = 0; i < 128; ++i) {
      if (ready()) return true;
      hwy::Pause();
    }
    const auto now = std::chrono::steady_clock::now();
    if (now > deadline) return false;
    deadline = std::min(deadline, now + kSpinTime);
  }
}

}  // namespace

void Mailbox::post(const Share& share) noexcept {
  share_ = share;
  changeAndWake(State::kPosted, State::kAsleep);
}

void Mailbox::runIfNotStarted() noexcept {
  // Even a change that fails would take the cache line from the serving thread.
  if (state_ == State::kPosted && change(State::kPosted, State::kEmpty)) share_.run();
}

void Mailbox::finish() noexcept {
  if (spinUntil([&] { return state_ != State::kRunning; })) return;
  if (change(State::kRunning, State::kAwaited)) sleepWhile(State::kAwaited);
}

void Mailbox::serve() noexcept {
  while (true) {
    if (!spinUntil([&] { return state_ == State::kPosted; })) {
      if (change(State::kEmpty, State::kAsleep)) sleepWhile(State::kAsleep);
    } else if (change(State::kPosted, State::kRunning)) {
      share_.run();
      changeAndWake(State::kEmpty, State::kAwaited);
    }
  }
}

// These use the kernel's futex, since `std::atomic::wait` spins again, yields, and shares a table with the process.
void Mailbox::changeAndWake(State to, State sleeping) noexcept {
  if (state_.exchange(to) == sleeping) syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, INT32_MAX);
}

void Mailbox::sleepWhile(State state) noexcept {
  while (state_ == state) syscall(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, static_cast<int32_t>(state), nullptr);
}

}  // namespace ferrule::cpu
