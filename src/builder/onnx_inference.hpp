/// What ONNX's own rules say about one node. Its types and ranks can be trusted, and its sizes cannot.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "builder/graph.hpp"

namespace ferrule::detail {

/// Is called for a body whose inputs have these types, which may be null, and finds out about its outputs.
using BodyInference = std::function<void(Body& body, std::span<const pb::TypeProto* const> inputs)>;

/// A type for each output, which is empty where the rules fail or do not say. The node must have a schema.
std::vector<pb::TypeProto> inferByOnnx(const Graph& graph, Node& node, Case assumed, const BodyInference& inferBody);

/// Empty where the value's type is not known.
pb::TypeProto typeProtoOf(const Graph& graph, ValueId value, Case assumed);

}  // namespace ferrule::detail
