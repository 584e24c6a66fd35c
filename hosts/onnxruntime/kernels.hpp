#pragma once

#include <ferrule/operator_schema.hpp>

#include "custom_op.hpp"

namespace ferrule::ort {

/// Runs a node with Ferrule's operator, on the session's threads or on the CUDA provider's stream. Throws where the
/// operator refuses the node's attributes.
Kernel makeKernel(const OrtApi& api, const OrtKernelInfo& info, const CreatorHandle& creator, bool onCuda);

/// The same on the CPU, for one of ONNX's operators at the version `opset`. Where Ferrule's operator refuses the node's
/// types, ONNX Runtime's own kernel runs it.
Kernel makeStandardKernel(const OrtApi& api, const OrtKernelInfo& info, const OperatorSchema& schema, int opset);

}  // namespace ferrule::ort
