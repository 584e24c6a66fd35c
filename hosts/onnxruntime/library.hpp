/// What the custom-operator library exports.
#pragma once

#include <ferrule/abi.h>
#include <onnxruntime_c_api.h>

extern "C" {

/// ONNX Runtime calls this when the library is registered.
// NOLINTNEXTLINE(readability-identifier-naming)
FERRULE_PLUGIN_EXPORT OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base);

/// The same, with settings that add to those in `options`.
FERRULE_PLUGIN_EXPORT OrtStatus* ferruleRegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base,
                                                          const char* const* plugins, size_t pluginCount,
                                                          int replaceStandard);
}
