#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "core/fork.hpp"

namespace ferrule::detail {

/// Lends objects to concurrent callers, and keeps them for later ones. Thread-safe.
template <class T>
class Pool {
 public:
  struct GiveBack {
    Pool* pool;

    void operator()(T* item) const noexcept {
      const std::scoped_lock lock(pool->mutex_);
      pool->idle_.emplace_back(item);
    }
  };

  /// Where none is idle, makes one from `args`.
  template <class... Args>
  std::unique_ptr<T, GiveBack> borrow(const Args&... args) {
    std::unique_lock lock(mutex_);
    if (idle_.empty()) {
      idle_.reserve(made_ + 1);  // Giving back then cannot fail.
      ++made_;
      lock.unlock();
      return {new T(args...), {this}};
    }
    T* item = idle_.back().release();
    idle_.pop_back();
    return {item, {this}};
  }

 private:
  ForkSafe<std::mutex> mutex_;
  std::vector<std::unique_ptr<T>> idle_;
  size_t made_ = 0;
};

}  // namespace ferrule::detail
