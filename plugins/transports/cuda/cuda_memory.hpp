#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "cuda_api.hpp"

namespace ferrule::cuda {

/// Keeps the blocks that were given back for the next tensors of their size, so that a run's new outputs cost no
/// cuMemAlloc and cuMemFree. Thread-safe.
class BlockCache : public std::enable_shared_from_this<BlockCache> {
 public:
  struct Block {
    CUdeviceptr address;
    std::shared_ptr<void> owner;
  };

  explicit BlockCache(std::shared_ptr<CUctx_st> context) : context_(std::move(context)) {}
  ~BlockCache();
  BlockCache(const BlockCache&) = delete;
  BlockCache& operator=(const BlockCache&) = delete;

  Block allocate(size_t bytes);

 private:
  struct Idle {
    CUdeviceptr address;
    size_t bytes;
  };

  CUdeviceptr takeIdle(size_t bytes);
  void giveBack(Idle block) noexcept;
  void freeOldest();

  const Api& api_ = api();
  std::shared_ptr<CUctx_st> context_;
  std::mutex mutex_;
  std::vector<Idle> idle_;  ///< The oldest first.
  size_t idleBytes_ = 0;
};

}  // namespace ferrule::cuda
