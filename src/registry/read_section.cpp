#include "registry/read_section.hpp"

#include <pthread.h>

#include <mutex>
#include <thread>

#include "core/fork.hpp"

namespace ferrule::detail {
namespace {

ForkSafe<std::mutex> writerMutex;

}  // namespace

constinit std::array<ReadSection::Stripe, 64> ReadSection::stripes;
constinit std::atomic<uint32_t> ReadSection::phase;
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): a C function.
const int ReadSection::kForkHandlers = pthread_atfork(nullptr, nullptr, forgetParentsReaders);

void ReadSection::forgetParentsReaders() noexcept {
  for (Stripe& stripe : stripes) {
    for (auto& count : stripe.readers) count = 0;
  }
}

void waitForReaders() noexcept {
  const std::scoped_lock lock(writerMutex);
  for (int round = 0; round < 2; ++round) {
    const uint32_t retired = ReadSection::phase++ % 2;
    for (const auto& stripe : ReadSection::stripes) {
      while (stripe.readers[retired].load() != 0) std::this_thread::yield();
    }
  }
}

}  // namespace ferrule::detail
