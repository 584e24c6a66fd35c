#pragma once

#include <cstdint>
#include <map>
#include <memory_resource>
#include <set>
#include <utility>

namespace ferrule::detail {

/// Hands out ranges of a buffer that is as long as they need, each in the smallest gap that holds it. It keeps its own
/// memory, so that a sequence of calls that it has seen allocates nothing.
class ArenaPlanner {
 public:
  explicit ArenaPlanner(int64_t alignment) : alignment_(alignment) {}

  void clear();
  /// Gives an offset.
  int64_t take(int64_t bytes);
  void giveBack(int64_t offset, int64_t bytes);

  /// The longest that the buffer has been.
  int64_t size() const { return size_; }

 private:
  using Gaps = std::pmr::map<int64_t, int64_t>;

  int64_t padded(int64_t bytes) const { return (bytes + alignment_ - 1) / alignment_ * alignment_; }
  void addGap(int64_t offset, int64_t bytes);
  void removeGap(Gaps::iterator gap);

  int64_t alignment_;
  int64_t end_ = 0;  ///< Of the last range in use.
  int64_t size_ = 0;
  std::pmr::unsynchronized_pool_resource memory_;
  Gaps gaps_{&memory_};  ///< Their lengths by their offsets.
  std::pmr::set<std::pair<int64_t, int64_t>> gapsByLength_{&memory_};
};

}  // namespace ferrule::detail
