#include "cuda_memory.hpp"

#include <algorithm>
#include <bit>
#include <string>

namespace ferrule::cuda {
namespace {

/// What is idle here, the other libraries in the process cannot have.
constexpr size_t kMostIdleBytes = size_t{256} << 20;
constexpr size_t kMostIdleBlocks = 64;

/// Sizes come in steps of at most an eighth, so that outputs whose size depends on the data find a block too.
size_t roundedUp(size_t bytes) {
  if (bytes > kMostIdleBytes) return bytes;
  const size_t step = std::max<size_t>(std::bit_floor(bytes) / 8, 512);
  return (std::max<size_t>(bytes, 1) + step - 1) / step * step;
}

}  // namespace

BlockCache::~BlockCache() {
  if (idle_.empty()) return;
  const ContextScope scope(context_.get(), api_);
  while (!idle_.empty()) freeOldest();
}

BlockCache::Block BlockCache::allocate(size_t bytes) {
  const size_t size = roundedUp(bytes);
  CUdeviceptr address = takeIdle(size);
  if (address == 0) {
    const ContextScope scope(context_.get(), api_);
    const OutsideCapture outside;
    CUresult result = api_.cuMemAlloc(&address, size);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
      const std::scoped_lock lock(mutex_);
      while (!idle_.empty()) freeOldest();
      result = api_.cuMemAlloc(&address, size);
    }
    if (result != CUDA_SUCCESS) failWith(result, ("allocating " + std::to_string(bytes) + " bytes").c_str());
  }
  return {address, {nullptr, [self = shared_from_this(), block = Idle{address, size}](void* /*none*/) {
                      self->giveBack(block);
                    }}};
}

CUdeviceptr BlockCache::takeIdle(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  idle_.reserve(kMostIdleBlocks);  // Giving back then cannot fail.
  const auto found = std::ranges::find(idle_.rbegin(), idle_.rend(), bytes, &Idle::bytes);
  if (found == idle_.rend()) return 0;
  const CUdeviceptr address = found->address;
  idle_.erase(std::prev(found.base()));
  idleBytes_ -= bytes;
  return address;
}

void BlockCache::giveBack(Idle block) noexcept {
  const ContextScope scope(context_.get(), api_);
  // Another library may still have work on it, on a stream that is not known here. cuMemFree waits in the same way.
  if (block.bytes > kMostIdleBytes || api_.cuCtxSynchronize() != CUDA_SUCCESS) {
    api_.cuMemFree(block.address);
    return;
  }
  const std::scoped_lock lock(mutex_);
  while (idle_.size() == kMostIdleBlocks || idleBytes_ + block.bytes > kMostIdleBytes) freeOldest();
  idle_.push_back(block);
  idleBytes_ += block.bytes;
}

void BlockCache::freeOldest() {
  api_.cuMemFree(idle_.front().address);
  idleBytes_ -= idle_.front().bytes;
  idle_.erase(idle_.begin());
}

}  // namespace ferrule::cuda
