#pragma once

#include <ferrule/registry.hpp>

#include <vector>

#include "builder/proto.hpp"

namespace ferrule::detail {

/// Inlines the local functions that none of `operators` implements. A model that would then be past the limits on
/// nodes, bytes or nesting is refused first, in a time that follows its size before.
void inlineFunctions(pb::ModelProto& model, const std::vector<CreatorHandle>& operators);

}  // namespace ferrule::detail
