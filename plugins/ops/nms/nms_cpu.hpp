#pragma once

#include <ferrule/plugin/call.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "nms_common.h"

namespace ferrule::ops {

/// What decides the selection. The scores are input 1; nms_common.h has the terms.
struct NmsSettings {
  Candidates from;
  int64_t groups;
  int64_t groupsPerImage;
  int64_t most;                ///< For each group, and no more than it has scores.
  int background;              ///< A label that is no candidate.
  std::optional<float> floor;  ///< Candidates are above it.
  float iouThreshold;
};

/// Some boxes, a coordinate to an array. Where they are the bounds of others, `area` and `more` are the least and the
/// most of their areas. Otherwise `more` has the bits of each one's rivalry.
struct alignas(64) BoxBlock {
  static constexpr int kWidth = 16;
  using Lanes = std::array<float, kWidth>;

  Lanes left, top, right, bottom, area, more;
};

inline constexpr int64_t kMostTreeBoxes = 1 << 26;

/// Room for a vector past the end, in whole cache lines.
template <class Number>
Number padded(Number count) {
  return (count + 31) / 16 * 16;
}

/// These two are parts of the workspace, as formulas when it is declared and as numbers when it is used. A tree starts
/// with its blocks.
template <class Number>
struct TreeLayout {
  explicit TreeLayout(Number count)
      : blocks(count / (BoxBlock::kWidth - 1) + 8),
        boxes(blocks * int64_t{sizeof(BoxBlock)}),
        order(boxes + padded(count) * int64_t{sizeof(Box)}),
        places(order + padded(count) * 8),
        live(places + padded(count) * 4),
        bytes(live + padded(blocks) * 4) {}

  Number blocks, boxes, order, places, live, bytes;
};

template <class Number>
struct NmsLayout {
  /// `room` is for the indices that all the groups keep.
  NmsLayout(Number groups, Number count, Number most, Number room, Number workers) : candidates(padded(count)) {
    using std::min;
    treeBoxes = min(most * 8 + 4096, min(count, count * 0 + kMostTreeBoxes));
    selected = candidates * 16;
    tree = selected + padded(most) * 4;
    perWorker = tree + TreeLayout<Number>(treeBoxes).bytes;
    results = perWorker * min(workers, groups);
    bytes = results + groups * 16 + room * 4;
  }

  Number candidates;  ///< A worker has this many keys, indices and widened scores,
  Number selected;    ///< then the indices that its group keeps,
  Number tree;        ///< and a tree of up to
  Number treeBoxes;   ///< so many candidates.
  Number perWorker;
  Number results;  ///< A span for each group, and then the indices.
  Number bytes;
};

/// Takes the candidates of one group's sorted `keys` greedily, writes the indices that it keeps, and gives their
/// number. `scratch` is for a tree of `treeBoxes`.
uint32_t selectAmong(std::span<const uint64_t> keys, const NmsSettings& settings, int64_t treeBoxes, std::byte* scratch,
                     uint32_t* selected);

/// Selects when it is made, and keeps the result in the workspace.
class NmsSelection {
 public:
  NmsSelection(const plugin::Call& call, const NmsSettings& settings, int64_t room);

  /// How many all the groups keep. If that is above the room, their indices are lost.
  int64_t size() const { return size_; }
  /// The indices of a group's kept scores, from the best down.
  std::span<const uint32_t> operator[](int64_t group) const { return results_[group]; }

 private:
  std::span<const uint32_t>* results_;
  int64_t size_;
};

}  // namespace ferrule::ops
