#include "thread_pool.hpp"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <thread>
#include <utility>

#include "mailbox.hpp"
#include "usable_cores.hpp"

namespace ferrule::cpu {
namespace {

/// Two cache lines, which some processors fetch together.
constexpr size_t kApart = 128;

/// Whether this thread is running a share, and so already has a core.
thread_local bool isWorking = false;

/// The helper that ran worker 1 of this thread's last job.
thread_local int32_t firstHelper = 0;

/// A thread of the pool. It belongs to one caller from `claim` until `release`, and starts on its first claim.
class Helper {
 public:
  bool claim() noexcept {
    if (isClaimed_.load(std::memory_order_relaxed) || isClaimed_.exchange(true, std::memory_order_acquire))
      return false;
    if (hasThread_ || startThread()) return true;
    release();
    return false;
  }

  void release() noexcept { isClaimed_.store(false, std::memory_order_release); }

  alignas(kApart) Mailbox mailbox;
  alignas(kApart) Helper* next = nullptr;  ///< In its caller's list.

 private:
  bool startThread() noexcept {
    try {
      std::thread([this] {
        pthread_setname_np(pthread_self(), "ferrule");
        isWorking = true;
        mailbox.serve();
      }).detach();
    } catch (const std::exception&) {
      return false;  // The caller does the work of threads that the system has no room for.
    }
    hasThread_ = true;
    return true;
  }

  std::atomic<bool> isClaimed_ = false;
  bool hasThread_ = false;
};

/// Counts the threads that use the pool. One that is between two layers still needs its core, so the count falls late.
class Callers {
 public:
  void enter() noexcept { inside_.fetch_add(1, std::memory_order_relaxed); }
  void leave() noexcept { inside_.fetch_sub(1, std::memory_order_relaxed); }

  /// An estimate, which callers that race may leave wrong until the next call.
  int32_t count() noexcept {
    const int32_t inside = inside_.load(std::memory_order_relaxed);
    const int32_t recent = recent_.load(std::memory_order_relaxed);
    if (inside <= 1 && recent <= 1) return 1;
    const auto now = std::chrono::steady_clock::now();
    if (inside < recent && now < expiry_.load(std::memory_order_relaxed)) return recent;
    recent_.store(inside, std::memory_order_relaxed);
    expiry_.store(now + kMemory, std::memory_order_relaxed);
    return inside;
  }

 private:
  static constexpr std::chrono::milliseconds kMemory{1};

  std::atomic<int32_t> inside_ = 0;
  std::atomic<int32_t> recent_ = 0;
  std::atomic<std::chrono::steady_clock::time_point> expiry_;
};

class ThreadPool {
 public:
  ThreadPool() noexcept = default;

  void run(int32_t count, void (*work)(void*, size_t), void* user) noexcept {
    const bool isNested = std::exchange(isWorking, true);
    if (!isNested) callers_.enter();

    Helper* team = nullptr;
    int32_t worker = 1;
    const int32_t available = availableHelpers(count);
    const int32_t first = firstHelper < available ? firstHelper : 0;
    for (int32_t step = 0; step < available && worker < count; ++step) {
      const int32_t index = (first + step) % available;
      Helper& helper = helpers_[index];
      if (!helper.claim()) continue;
      if (team == nullptr && !isNested) firstHelper = index;
      helper.mailbox.post({work, user, worker++});
      helper.next = std::exchange(team, &helper);
    }

    work(user, 0);
    for (; worker < count; ++worker) work(user, worker);
    dismiss(team);

    if (!isNested) callers_.leave();
    isWorking = isNested;
  }

  /// For a child of `fork`, which has none of its parent's. It leaves alone the pages of the helpers that were never
  /// used.
  void forgetThreads() noexcept {
    std::uninitialized_value_construct_n(helpers_.begin(), mostHelpers_.load());
    std::construct_at(&callers_);
    cores_ = 0;
  }

 private:
  /// How many helpers all the callers together may use. A job that asks for more threads than cores gets them.
  int32_t availableHelpers(int32_t count) noexcept {
    if (cores_ == 0) cores_ = usableCores();
    const int32_t available = std::clamp(std::max(cores_.load(), count) - callers_.count(), 0, kMostThreads);
    for (int32_t most = mostHelpers_; most < available;) {
      if (mostHelpers_.compare_exchange_weak(most, available)) break;
    }
    return available;
  }

  static void dismiss(Helper* team) noexcept {
    for (Helper* helper = team; helper != nullptr; helper = helper->next) helper->mailbox.runIfNotStarted();
    while (team != nullptr) {
      team->mailbox.finish();
      std::exchange(team, team->next)->release();
    }
  }

  Callers callers_;
  std::atomic<int32_t> cores_ = 0;
  std::atomic<int32_t> mostHelpers_ = 0;
  std::array<Helper, kMostThreads> helpers_;
};

/// It has no destructor, since its threads outlive `main`.
constinit ThreadPool threadPool;

[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { threadPool.forgetThreads(); });

}  // namespace

void runOnPool(int32_t count, void (*work)(void* user, size_t worker), void* user) noexcept {
  if (count > 1) threadPool.run(count, work, user);
  if (count == 1) work(user, 0);
}

}  // namespace ferrule::cpu
