#include "fibers.hpp"

#include <sys/mman.h>
#include <boost/context/fiber.hpp>

#include <deque>
#include <new>
#include <utility>

namespace ferrule::cpu {
namespace {

using boost::context::fiber;
using boost::context::stack_context;

/// Address space alone, until it is touched. It holds the 512 KiB of local memory that CUDA allows a thread at most, so
/// it needs no guard page, of which a large machine would need more than Linux lets a process map.
constexpr size_t kStackBytes = 576 << 10;

struct StackAllocator {
  stack_context allocate() const {
    void* base = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base == MAP_FAILED) throw std::bad_alloc();
    madvise(base, kStackBytes, MADV_NOHUGEPAGE);
    stack_context stack;
    // Stacks that all started at one offset in their pages would share a few sets of the cache.
    stack.size = kStackBytes - thread % 64 * 256;
    stack.sp = static_cast<std::byte*>(base) + stack.size;
    return stack;
  }

  static void deallocate(stack_context& stack) { munmap(static_cast<std::byte*>(stack.sp) - stack.size, kStackBytes); }

  size_t thread;
};

/// One thread of a block. Between blocks it waits outside the kernel, so a plugin can be unloaded meanwhile.
struct Thread : FerruleCpuLaunch {
  explicit Thread(size_t index)
      : FerruleCpuLaunch{}, other(std::allocator_arg, StackAllocator{index}, [this](fiber&& scheduler) {
          for (other = std::move(scheduler); call != nullptr; swap()) {
            (*call)(*this);
            call = nullptr;
          }
          return std::move(other);
        }) {}

  ~Thread() { swap(); }
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;

  /// From the scheduler to the thread, or back.
  void swap() { other = std::move(other).resume(); }

  const PackedCall* call = nullptr;  ///< Until its kernel has ended.
  fiber other;
};

}  // namespace

void runOnFibers(const PackedCall& call, const FerruleCpuLaunch& launch, bool isBackwards) {
  thread_local std::deque<Thread> kept;
  const auto [width, height, depth] = launch.block;
  while (std::ssize(kept) < width * height * depth) kept.emplace_back(kept.size());
  const std::ranges::subrange threads(kept.begin(), kept.begin() + width * height * depth);

  for (int32_t turn = 0; Thread& thread : threads) {
    const int32_t index = isBackwards ? width * height * depth - 1 - turn : turn;
    static_cast<FerruleCpuLaunch&>(thread) = launch;
    thread.thread[0] = index % width;
    thread.thread[1] = index / width % height;
    thread.thread[2] = index / width / height;
    thread.leads = turn++ == 0 ? 1 : 0;
    thread.barrier = [](FerruleCpuLaunch* self) { static_cast<Thread*>(self)->swap(); };
  }
  for (int64_t block = launch.firstBlock; block < launch.endBlock; ++block) {
    for (Thread& thread : threads) {
      thread.firstBlock = block;
      thread.endBlock = block + 1;
      thread.call = &call;
    }
    for (bool isWaiting = true; std::exchange(isWaiting, false);) {
      for (Thread& thread : threads) {
        if (thread.call != nullptr) thread.swap();
        isWaiting |= thread.call != nullptr;
      }
    }
  }
}

}  // namespace ferrule::cpu
