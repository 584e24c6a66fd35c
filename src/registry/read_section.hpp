/// Lets readers use shared memory without a lock, and writers free it once those readers are gone.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace ferrule::detail {

/// While one lives, nothing that its thread reaches through sequentially consistent loads is freed. Never waits.
class ReadSection {
 public:
  ReadSection() noexcept
      : thread_(numberOfThread()),
        readers_(&stripes[thread_ % stripes.size()].readers[phase.load(std::memory_order_relaxed) % 2]) {
    readers_->fetch_add(1);
  }

  ~ReadSection() { readers_->fetch_sub(1, std::memory_order_release); }
  ReadSection(const ReadSection&) = delete;
  ReadSection& operator=(const ReadSection&) = delete;

  /// Threads are numbered in the order of their first section.
  uint32_t thread() const { return thread_; }

 private:
  friend void waitForReaders() noexcept;

  /// Threads count on separate cache lines, so that readers do not slow each other. New readers use the counter that
  /// the writer is not waiting on, so that they cannot starve it.
  struct alignas(128) Stripe {
    std::array<std::atomic<uint32_t>, 2> readers;
  };

  static uint32_t numberOfThread() noexcept {
    static std::atomic<uint32_t> seen;
    thread_local uint32_t number = 0;
    return number != 0 ? number : number = ++seen;
  }

  static void forgetParentsReaders() noexcept;

  static std::array<Stripe, 64> stripes;
  static std::atomic<uint32_t> phase;
  static const int kForkHandlers;

  uint32_t thread_;
  std::atomic<uint32_t>* readers_;
};

/// Returns once every section that began before the call has ended.
void waitForReaders() noexcept;

}  // namespace ferrule::detail
