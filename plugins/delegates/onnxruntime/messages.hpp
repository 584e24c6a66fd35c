/// Values that are no tensors of numbers, as ONNX's OptionalProto. That needs protobuf, so it is a module of its own,
/// which only a model with such an input or output loads.
#pragma once

#include <ferrule/abi.h>

#include <string>
#include <string_view>

#include "runtime.hpp"

namespace ferrule::ort {

/// Both throw for what they cannot convert.
struct MessageCodec {
  /// A new value, or null for an absent one. `type` is that of the input that it is for.
  OrtValue* (*decode)(const Runtime& runtime, const OrtTypeInfo& type, std::string_view message);
  std::string (*encode)(const Runtime& runtime, const OrtValue* value);
};

}  // namespace ferrule::ort

extern "C" FERRULE_PLUGIN_EXPORT const ferrule::ort::MessageCodec* ferruleMessageCodec();
