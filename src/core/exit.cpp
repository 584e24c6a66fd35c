#include "core/exit.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

namespace ferrule::detail {
namespace {

constexpr std::chrono::seconds kExitPatience(3);

constinit std::atomic<int> guardedThreads = 0;
constinit std::atomic<bool> isExiting = false;
constinit thread_local int guardDepth = 0;
constinit thread_local bool passesExit = false;

/// `exit` destroys its thread's own objects before any static one, whenever that was made.
struct ExitWatch {
  ~ExitWatch() {
    if (gettid() != getpid()) return;
    isExiting = passesExit = true;
    const auto deadline = std::chrono::steady_clock::now() + kExitPatience;
    while (guardedThreads > (guardDepth > 0 ? 1 : 0) && std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
};

void watchForExit() noexcept {
  thread_local const ExitWatch watch;
}

void leaveGuard() noexcept {
  --guardedThreads;
  if (isExiting && !std::exchange(passesExit, true)) std::this_thread::sleep_for(kExitPatience);
}

[[gnu::constructor]] void startWatchingForExit() noexcept {
  watchForExit();
  pthread_atfork(nullptr, nullptr, [] { guardedThreads = guardDepth > 0 ? 1 : 0; });
}

}  // namespace

ExitGuard::ExitGuard() noexcept {
  if (guardDepth++ > 0) return;
  watchForExit();
  for (++guardedThreads; isExiting && !passesExit; ++guardedThreads) leaveGuard();
}

ExitGuard::~ExitGuard() {
  if (--guardDepth == 0) leaveGuard();
}

}  // namespace ferrule::detail
