#include "registry/read_section.hpp"

#include <pthread.h>

#include <array>
#include <mutex>
#include <thread>

#include "core/fork.hpp"

namespace ferrule::detail {
namespace {

/// Threads count on separate cache lines, so that readers do not slow each other. New readers use the counter that the
/// writer is not waiting on, so that they cannot starve it.
struct alignas(128) Stripe {
  std::array<std::atomic<uint32_t>, 2> readers{};
};

std::array<Stripe, 64> stripes;
std::atomic<uint32_t> phase;
std::atomic<uint32_t> threadsSeen;
ForkSafe<std::mutex> writerMutex;

void forgetParentsReaders() noexcept {
  for (Stripe& stripe : stripes) {
    for (auto& count : stripe.readers) count = 0;
  }
}

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): a C function.
[[maybe_unused]] const int kForkHandlers = pthread_atfork(nullptr, nullptr, forgetParentsReaders);

}  // namespace

ReadSection::ReadSection() noexcept {
  thread_local Stripe* stripe = nullptr;
  if (stripe == nullptr) stripe = &stripes[threadsSeen++ % stripes.size()];
  readers_ = &stripe->readers[phase.load(std::memory_order_relaxed) % 2];
  readers_->fetch_add(1);
}

void waitForReaders() noexcept {
  const std::scoped_lock lock(writerMutex);
  for (int round = 0; round < 2; ++round) {
    const uint32_t retired = phase++ % 2;
    for (const Stripe& stripe : stripes) {
      while (stripe.readers[retired].load() != 0) std::this_thread::yield();
    }
  }
}

}  // namespace ferrule::detail
