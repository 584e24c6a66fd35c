#pragma once

#include <ferrule/abi.h>

#include <deque>
#include <memory_resource>
#include <span>
#include <string>
#include <vector>

#include "custom_op.hpp"
#include "ort_api.hpp"
#include "runtime.hpp"

namespace ferrule::ort {

/// OrtValues in the array that the C API takes. Those that are not null when it goes are released.
struct Values : std::pmr::vector<OrtValue*> {
  Values(const OrtApi& ortApi, size_t count, std::pmr::memory_resource* memory) : vector(count, memory), api(ortApi) {}
  ~Values() {
    for (OrtValue* value : *this) api.ReleaseValue(value);
  }
  Values(const Values&) = delete;
  Values& operator=(const Values&) = delete;

  const OrtApi& api;
};

/// A part of a model in ONNX Runtime. Thread-safe.
class Session {
 public:
  Session(const FerruleHost& host, const FerrulePart& part);

  void run(const DLTensor* inputs, FerruleResult* results) const;

 private:
  struct Port {
    std::string name;
    Owned<OrtTypeInfo> messageType{nullptr, nullptr};  ///< Null for a tensor of numbers.
  };

  Owned<OrtSession> open(const FerrulePart& part);
  void useCuda(OrtSessionOptions& options, const FerrulePart& part);
  std::vector<Port> describePorts(std::span<const char* const> names,
                                  decltype(OrtApi::SessionGetInputTypeInfo) typeOf) const;
  OrtValue* wrap(const OrtMemoryInfo& where, const DLTensor& tensor) const;
  OrtValue* feed(const Port& port, const DLTensor& input) const;
  void runOnGpu(const OrtRunOptions* options, const Values& feeds, Values& fetches) const;
  void handOver(const Port& port, OrtValue*& value, FerruleResult& result) const;

  const FerruleHost& host_;
  Runtime& runtime_;
  const OrtApi& api_;
  Values weights_;
  std::deque<CustomOp> guests_;
  Owned<OrtCustomOpDomain> domain_;
  Owned<OrtMemoryInfo> gpu_{nullptr, nullptr};
  Owned<OrtSession> session_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
};

}  // namespace ferrule::ort
