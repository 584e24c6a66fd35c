/// Recognizes an activation, however many nodes it is spelt in.
#pragma once

#include <optional>
#include <vector>

#include "builder/body_editor.hpp"

namespace ferrule::detail {

struct Activation {
  std::vector<size_t> nodes;
  ValueId result;
  Fields fields;  ///< A FusedConv's.
};

/// The most nodes after `x` that together are one of a FusedConv's epilogues, and whose other values nothing else
/// reads.
std::optional<Activation> findActivation(BodyEditor& editor, ValueId x);

}  // namespace ferrule::detail
