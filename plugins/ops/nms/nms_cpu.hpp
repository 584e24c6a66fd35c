#pragma once

#include <ferrule/plugin/call.hpp>

#include <cstdint>
#include <optional>

#include "box_index.hpp"

namespace ferrule::ops {

struct NmsSettings {
  bool isCentered;
  int64_t most;  ///< For each class, and no more than there are boxes.
  float iouThreshold;
  std::optional<float> scoreThreshold;
};

/// The workspace, as formulas when it is declared and as numbers when it is used. A group is one class of one image.
template <class Number>
struct NmsLayout {
  /// Room for a vector past the end, in whole cache lines.
  static Number padded(Number count) { return (count + 31) / 16 * 16; }

  NmsLayout(Number groups, Number count, Number most, Number workers)
      : candidates(padded(count)),
        kept(padded(most)),
        perWorker(candidates * 16 + kept * 20 + BoxIndex::bytesFor(most)),
        results(perWorker * workers),
        bytes(results + groups * (most + 1) * 4) {}

  Number candidates;  ///< A worker has this many keys, indices and widened scores,
  Number kept;        ///< and five arrays of this many floats for the boxes that it keeps, and their index.
  Number perWorker;
  Number results;  ///< Where the groups' counts start, followed by each group's kept indices.
  Number bytes;
};

/// Writes the selected rows, and gives their number.
int64_t nmsOnCpu(const plugin::Call& call, const NmsSettings& settings);

}  // namespace ferrule::ops
