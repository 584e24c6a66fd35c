/// Lets readers use shared memory without a lock, and writers free it once those readers are gone.
#pragma once

#include <atomic>
#include <cstdint>

namespace ferrule::detail {

/// While one lives, nothing that its thread reaches through sequentially consistent loads is freed. Never waits.
class ReadSection {
 public:
  ReadSection() noexcept;
  ~ReadSection() { readers_->fetch_sub(1, std::memory_order_release); }
  ReadSection(const ReadSection&) = delete;
  ReadSection& operator=(const ReadSection&) = delete;

 private:
  std::atomic<uint32_t>* readers_;
};

/// Returns once every section that began before the call has ended.
void waitForReaders() noexcept;

}  // namespace ferrule::detail
