#include "thread_pool.hpp"

#include <hwy/cache_control.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace ferrule::cpu {
namespace {

/// Waking a sleeping thread takes tens of microseconds, so a thread watches for this long before it sleeps.
constexpr std::chrono::microseconds kSpinTime(200);

template <class Ready>
bool spinUntil(const Ready& ready) {
  for (auto deadline = std::chrono::steady_clock::time_point::max();;) {
    for (int i = 0; i < 32; ++i) {
      if (ready()) return true;
      hwy::Pause();
    }
    const auto now = std::chrono::steady_clock::now();
    if (now > deadline) return false;
    deadline = std::min(deadline, now + kSpinTime);
  }
}

struct Job {
  void (*work)(void*, size_t);
  void* user;
  int32_t count;
  int32_t next = 1;  ///< Guarded by the pool's mutex.
  std::atomic<int32_t> helpers = 0;
};

class ThreadPool {
 public:
  void run(Job& job) {
    std::unique_lock lock = acquire();
    post(job);
    const int32_t wake = std::min(sleepers_, job.count - 1);
    lock.unlock();
    for (int32_t i = 0; i < wake; ++i) jobPosted_.notify_one();

    job.work(job.user, 0);

    lock = acquire();
    withdraw(job);
    lock.unlock();
    for (int32_t worker = job.next; worker < job.count; ++worker) job.work(job.user, worker);
    const auto isDone = [&] { return job.helpers.load(std::memory_order_acquire) == 0; };
    if (spinUntil(isDone)) return;
    lock.lock();
    helperDone_.wait(lock, isDone);
  }

 private:
  std::unique_lock<std::mutex> acquire() {
    if (!spinUntil([&] { return mutex_.try_lock(); })) mutex_.lock();
    return {mutex_, std::adopt_lock};
  }

  void withdraw(Job& job) {
    std::erase(jobs_, &job);
    hasJobs_ = !jobs_.empty();
  }

  void post(Job& job) {
    try {
      jobs_.push_back(&job);
      hasJobs_ = true;
      for (; threads_ < job.count - 1; ++threads_) std::thread([this] { serve(); }).detach();
    } catch (const std::exception&) {
      return;  // The caller does the work of threads that the system has no room for.
    }
  }

  [[noreturn]] void serve() {
    pthread_setname_np(pthread_self(), "ferrule");
    while (true) {
      const bool sawJob = spinUntil([&] { return hasJobs_.load(std::memory_order_relaxed); });
      std::unique_lock lock = acquire();
      if (!sawJob && jobs_.empty()) {
        ++sleepers_;
        jobPosted_.wait(lock);
        --sleepers_;
      }
      if (jobs_.empty()) continue;
      Job& job = *jobs_.front();
      const int32_t worker = job.next++;
      if (job.next == job.count) withdraw(job);
      ++job.helpers;
      lock.unlock();

      job.work(job.user, worker);

      lock = acquire();
      job.helpers.fetch_sub(1, std::memory_order_release);  // From here on the job may be gone.
      helperDone_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable jobPosted_;
  std::condition_variable helperDone_;
  std::vector<Job*> jobs_;
  int32_t threads_ = 0;
  int32_t sleepers_ = 0;
  alignas(64) std::atomic<bool> hasJobs_ = false;
};

/// Never destroyed: its threads outlive `main`, and after `fork` its mutex may belong to a thread that is gone.
ThreadPool& pool() {
  alignas(ThreadPool) static std::array<std::byte, sizeof(ThreadPool)> room;
  static ThreadPool* current = [] {
    pthread_atfork(nullptr, nullptr, [] { current = new (room.data()) ThreadPool; });
    return new (room.data()) ThreadPool;
  }();
  return *current;
}

}  // namespace

void runOnPool(int32_t count, void (*work)(void* user, size_t worker), void* user) noexcept {
  Job job{work, user, count};
  if (count > 1) pool().run(job);
  if (count == 1) work(user, 0);
}

}  // namespace ferrule::cpu
