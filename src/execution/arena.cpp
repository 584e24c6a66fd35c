#include "execution/arena.hpp"

#include <algorithm>
#include <new>

namespace ferrule::detail {

void ArenaPlanner::clear() {
  gaps_.clear();
  gapsByLength_.clear();
  end_ = size_ = 0;
}

int64_t ArenaPlanner::take(int64_t bytes) {
  constexpr int64_t kLargest = int64_t{1} << 62;
  if (bytes > kLargest - end_) throw std::bad_alloc();
  if (bytes == 0) return 0;
  const auto fit = gapsByLength_.lower_bound({padded(bytes), 0});
  if (fit == gapsByLength_.end()) {
    size_ = std::max(size_, end_ + bytes);
    return std::exchange(end_, end_ + padded(bytes));
  }
  const auto [length, offset] = *fit;
  removeGap(gaps_.find(offset));
  if (length > padded(bytes)) addGap(offset + padded(bytes), length - padded(bytes));
  return offset;
}

void ArenaPlanner::giveBack(int64_t offset, int64_t bytes) {
  if (bytes == 0) return;
  int64_t end = offset + padded(bytes);
  if (const auto next = gaps_.find(end); next != gaps_.end()) {
    end += next->second;
    removeGap(next);
  }
  if (auto previous = gaps_.lower_bound(offset); previous != gaps_.begin()) {
    --previous;
    if (previous->first + previous->second == offset) {
      offset = previous->first;
      removeGap(previous);
    }
  }
  if (end == end_) {
    end_ = offset;
  } else {
    addGap(offset, end - offset);
  }
}

void ArenaPlanner::addGap(int64_t offset, int64_t bytes) {
  gaps_.emplace(offset, bytes);
  gapsByLength_.emplace(bytes, offset);
}

void ArenaPlanner::removeGap(Gaps::iterator gap) {
  gapsByLength_.erase({gap->second, gap->first});
  gaps_.erase(gap);
}

}  // namespace ferrule::detail
