/// A kernel launch's geometry as formulas. Header-only, so that plugins can use it.
#pragma once

#include <ferrule/abi.h>

#include <ferrule/expr.hpp>

#include <cstdint>
#include <limits>

namespace ferrule {

/// The grid (in blocks) and the block (in threads) default to 1, dynamic shared memory (in bytes) to 0.
///
/// A setter changes nothing and returns false for a null expression, one of another pool, or a constant that no device
/// takes: a negative one, one past 2^31 - 1, or an empty block. An empty grid is valid, and skips the launch.
class KernelLaunchParams {
 public:
  explicit KernelLaunchParams(FerruleExprPool& pool) noexcept : pool_(&pool) {
    const FerruleExpr* one = pool.constant(&pool, 1);
    params_ = {{one, one, one}, {one, one, one}, pool.constant(&pool, 0)};
  }

  Expr getGridX() const noexcept { return params_.grid[0]; }
  Expr getGridY() const noexcept { return params_.grid[1]; }
  Expr getGridZ() const noexcept { return params_.grid[2]; }
  Expr getBlockX() const noexcept { return params_.block[0]; }
  Expr getBlockY() const noexcept { return params_.block[1]; }
  Expr getBlockZ() const noexcept { return params_.block[2]; }
  Expr getSharedMem() const noexcept { return params_.sharedMem; }

  bool setGridX(Expr gridX) noexcept { return set(params_.grid[0], gridX, 0); }
  bool setGridY(Expr gridY) noexcept { return set(params_.grid[1], gridY, 0); }
  bool setGridZ(Expr gridZ) noexcept { return set(params_.grid[2], gridZ, 0); }
  bool setBlockX(Expr blockX) noexcept { return set(params_.block[0], blockX, 1); }
  bool setBlockY(Expr blockY) noexcept { return set(params_.block[1], blockY, 1); }
  bool setBlockZ(Expr blockZ) noexcept { return set(params_.block[2], blockZ, 1); }
  bool setSharedMem(Expr sharedMem) noexcept { return set(params_.sharedMem, sharedMem, 0); }

  const FerruleLaunchParams& abi() const noexcept { return params_; }

 private:
  bool set(const FerruleExpr*& slot, Expr value, int64_t least) noexcept {
    const FerruleExpr* node = value.in(*pool_);
    const int64_t known = value.constant().value_or(least);
    if (node == nullptr || known < least || known > std::numeric_limits<int32_t>::max()) return false;
    slot = node;
    return true;
  }

  FerruleExprPool* pool_;
  FerruleLaunchParams params_{};
};

}  // namespace ferrule
