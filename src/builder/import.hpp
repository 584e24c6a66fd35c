#pragma once

#include <ferrule/builder.hpp>
#include <ferrule/registry.hpp>

#include <map>
#include <string>
#include <vector>

#include "builder/proto.hpp"

namespace ferrule::detail {

/// A model in the form that the rest of the builder expects: local functions inlined, Constant nodes made initializers,
/// nodes named and sorted, and those that no output needs removed.
struct ImportedModel {
  /// Its large initializers are marked as external and hold no data, so it is cheap to copy.
  pb::ModelProto proto;
  /// Every initializer of the main graph whose type Ferrule has.
  std::map<std::string, Tensor> constants;
};

/// A local function that one of `operators` implements stays a node.
ImportedModel importModel(pb::ModelProto proto, const ModelPath& path, const std::vector<CreatorHandle>& operators);

/// Puts the nodes in an order that can run, the given one wherever that can, and drops those that no output needs.
void sortAndPrune(pb::GraphProto& graph);

/// Checks the caller's ranges against the inputs, and fixes each dimension that its range leaves no choice in.
void applyShapeRanges(pb::GraphProto& graph, const std::map<std::string, ShapeRange>& ranges);

}  // namespace ferrule::detail
