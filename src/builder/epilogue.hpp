/// Collects the nodes after a convolution or a product that can be its epilogue.
#pragma once

#include <functional>
#include <vector>

#include "builder/body_editor.hpp"

namespace ferrule::detail {

/// No more channels leave most of a vector empty.
inline constexpr int64_t kFewChannels = 4;

/// A node, and those after it that it has taken so far.
struct Fusion {
  /// The most nodes that together are an activation, however it is spelt, and whose other values nothing else reads.
  void takeActivation(BodyEditor& editor, int64_t filters);
  /// A sum with another value that `suits`. `place` is the field that says where it is added.
  void takeResidual(BodyEditor& editor, const char* place, const std::function<bool(ValueId)>& suits);

  std::vector<size_t> nodes;
  ValueId result;
  Fields fields = {};
  ValueId residual = -1;
};

}  // namespace ferrule::detail
