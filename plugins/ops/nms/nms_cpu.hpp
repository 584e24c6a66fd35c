#pragma once

#include <ferrule/plugin/call.hpp>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>

#include "box_index.hpp"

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

/// The workspace, as formulas when it is declared and as numbers when it is used.
template <class Number>
struct NmsLayout {
  /// Room for a vector past the end, in whole cache lines.
  static Number padded(Number count) { return (count + 31) / 16 * 16; }

  NmsLayout(Number groups, Number count, Number most, Number workers)
      : candidates(padded(count)),
        kept(padded(most)),
        perWorker(candidates * 16 + kept * 24 + BoxIndex::bytesFor(most)) {
    using std::min;
    results = perWorker * min(workers, groups);
    bytes = results + groups * (most + 1) * 4;
  }

  Number candidates;  ///< A worker has this many keys, indices and widened scores,
  Number kept;        ///< and six arrays of this many words for the boxes that it keeps, and their index.
  Number perWorker;
  Number results;  ///< Each group has its count and then its indices, so that threads share few cache lines.
  Number bytes;
};

/// Takes the candidates of one group's sorted `keys` greedily, writes the indices that it keeps, and gives their
/// number. `scratch` is one worker's part of `layout`, of which it needs no room for candidates.
uint32_t selectAmong(std::span<const uint64_t> keys, const NmsSettings& settings, const NmsLayout<int64_t>& layout,
                     std::byte* scratch, uint32_t* selected);

/// Selects when it is made, and keeps the result in the workspace.
class NmsSelection {
 public:
  NmsSelection(const plugin::Call& call, const NmsSettings& settings);

  /// The indices of a group's kept scores, from the best down.
  std::span<const uint32_t> operator[](int64_t group) const { return {resultOf(group) + 1, *resultOf(group)}; }

 private:
  uint32_t* resultOf(int64_t group) const { return results_ + group * (most_ + 1); }

  uint32_t* results_;
  int64_t most_;
};

}  // namespace ferrule::ops
