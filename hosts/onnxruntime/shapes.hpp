#pragma once

#include <onnxruntime_c_api.h>
#include <ferrule/operator.hpp>

#include <span>
#include <vector>

namespace ferrule::ort {

/// The outputs' shapes for inputs of these, with -1 for an extent that is not known before the run.
std::vector<Shape> outputShapes(const Declaration& declared, std::span<const Shape> inputs);

/// Tells ONNX Runtime what is known of a node's first outputs. An input's dimension keeps its name.
void inferShapes(const OrtApi& api, const Operator& op, OrtShapeInferContext& context, size_t mostOutputs);

}  // namespace ferrule::ort
