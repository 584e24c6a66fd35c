/// A node's attributes as an operator's fields. ONNX Runtime shows them in one way to a kernel and in another to shape
/// inference, and in neither can they be listed: an attribute that is no field goes unnoticed.
#pragma once

#include <onnxruntime_c_api.h>
#include <ferrule/registry.hpp>
#include <ferrule/tensor.hpp>

#include <functional>
#include <optional>
#include <string>

namespace ferrule::ort {

/// Gives the attribute of a field's name in whatever type it has, or nothing if the node lacks it.
using Attributes = std::function<std::optional<FieldValue>(const FieldSpec&)>;

Attributes attributesOf(const OrtApi& api, const OrtKernelInfo& info);
/// Throws for a tensor, which shape inference cannot read.
Attributes attributesOf(const OrtApi& api, const OrtShapeInferContext& context);

/// Views a value that is on the CPU.
Tensor tensorOf(const OrtApi& api, const OrtValue& value);

Fields fieldsOf(const Creator& creator, const Attributes& attributes);

/// `usual`, or the creator that the node names with `plugin_version` and `plugin_namespace`. With `versionsDiffer`, it
/// must name a version.
CreatorHandle creatorFor(const PluginRegistry& registry, const CreatorHandle& usual, bool versionsDiffer,
                         const Attributes& attributes);

}  // namespace ferrule::ort
