#pragma once

#include <ferrule/abi.h>
#include <onnxruntime_c_api.h>

#include <mutex>

namespace ferrule::ort {

/// An ONNX Runtime library and its environment. Never closed: results outlive their sessions.
struct Runtime {
  /// With null, the default one for the device. Throws where the library is missing or too old.
  static Runtime& open(const char* path, DLDeviceType device);

  bool hasCuda() const;

  const OrtApi* api = nullptr;
  OrtEnv* env = nullptr;
  OrtMemoryInfo* cpu = nullptr;
  OrtRunOptions* quietRun = nullptr;
  /// ONNX Runtime adds a custom domain to a global table without a lock, so sessions that have one are made in turn.
  std::mutex customDomains;
};

struct MessageCodec;
/// Loads its module on first use.
const MessageCodec& messageCodec();

/// Failures come back as statuses, so ONNX Runtime need not print them as well.
inline constexpr int kLogLevel = ORT_LOGGING_LEVEL_FATAL;

}  // namespace ferrule::ort
