#include "core/parallel_for.hpp"

#include <algorithm>
#include <array>
#include <atomic>

namespace ferrule::detail {
namespace {

/// The indices that no worker has taken yet, apart from other ranges by the two cache lines that are fetched together.
/// `next` is no `std::atomic`, whose constructor would write to every range that a loop has room for.
struct alignas(128) IndexRange {
  int64_t next;
  int64_t end;
};

class StealingLoop {
 public:
  StealingLoop(int32_t workers, int64_t count, FerruleTask task, void* user)
      : task_(task), user_(user), rangeCount_(std::min(workers, kMostRanges)) {
    const int64_t length = count / rangeCount_;
    const int64_t longer = count % rangeCount_;
    int64_t begin = 0;
    for (int32_t i = 0; i < rangeCount_; ++i) {
      ranges_[i] = {begin, begin + length + (i < longer ? 1 : 0)};
      begin = ranges_[i].end;
    }
  }

  void work(int32_t worker) {
    for (int32_t step = 0; step < rangeCount_; ++step) drain(ranges_[(worker + step) % rangeCount_], worker);
  }

 private:
  /// They are on the caller's stack. Workers beyond this number share them.
  static constexpr int32_t kMostRanges = 64;

  void drain(IndexRange& range, int32_t worker) const {
    const std::atomic_ref next(range.next);
    // Looking first leaves a finished range's cache line shared.
    while (next.load(std::memory_order_relaxed) < range.end) {
      const int64_t index = next.fetch_add(1, std::memory_order_relaxed);
      if (index < range.end) task_(user_, index, worker);
    }
  }

  FerruleTask task_;
  void* user_;
  int32_t rangeCount_;
  std::array<IndexRange, kMostRanges> ranges_;
};

}  // namespace

void parallelFor(const FerruleThreads& threads, int32_t workers, int64_t count, FerruleTask task, void* user) {
  workers = static_cast<int32_t>(std::clamp<int64_t>(count, 1, std::max(workers, 1)));
  if (workers == 1) {
    for (int64_t index = 0; index < count; ++index) task(user, index, 0);
    return;
  }
  StealingLoop loop(workers, count, task, user);
  const auto work = [](void* shared, size_t worker) {
    static_cast<StealingLoop*>(shared)->work(static_cast<int32_t>(worker));
  };
  threads.run(threads.pool, workers, work, &loop);
}

}  // namespace ferrule::detail
