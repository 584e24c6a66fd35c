/// Owning handles and exceptions over ONNX Runtime's C API. Its own C++ wrapper keeps one global API table, and a
/// process may have several ONNX Runtimes open.
#pragma once

#include <ferrule/abi.h>
#include <onnxruntime_c_api.h>
#include <ferrule/status.hpp>

#include <memory>
#include <stdexcept>

namespace ferrule::ort {

/// ONNX Runtime 1.18 has everything that is used here.
inline constexpr uint32_t kApiVersion = 18;

inline constexpr const char* kCudaProvider = "CUDAExecutionProvider";

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

inline void check(const OrtApi& api, OrtStatus* status) {
  const Owned<OrtStatus> owned(status, api.ReleaseStatus);
  if (status != nullptr) throw std::runtime_error(api.GetErrorMessage(status));
}

/// Whether a call succeeded, where its failure is an answer.
inline bool succeeds(const OrtApi& api, OrtStatus* status) {
  return !Owned<OrtStatus>(status, api.ReleaseStatus);
}

template <class Body>
OrtStatus* asStatus(const OrtApi& api, const Body& body) noexcept {
  const FerruleStatus status = catchStatus(body);
  return status != nullptr ? api.CreateStatus(ORT_FAIL, status) : nullptr;
}

/// Calls a function whose last parameter receives a new object.
template <class T, class Create, class... Args>
Owned<T> create(const OrtApi& api, void (*release)(T*), Create function, Args... args) {
  T* made = nullptr;
  check(api, function(args..., &made));
  return {made, release};
}

/// Fills in a tensor's data, type and shape.
inline void describe(const OrtApi& api, const OrtValue& value, FerruleResult& result) {
  const auto info = create(api, api.ReleaseTensorTypeAndShapeInfo, api.GetTensorTypeAndShape, &value);
  ONNXTensorElementDataType type{};
  size_t rank = 0;
  check(api, api.GetTensorElementType(info.get(), &type));
  check(api, api.GetDimensionsCount(info.get(), &rank));
  if (rank > FERRULE_MAX_RANK) throw std::runtime_error("a tensor has more axes than Ferrule's limit of 12");
  check(api, api.GetDimensions(info.get(), result.shape, rank));
  check(api, api.GetTensorMutableData(const_cast<OrtValue*>(&value), &result.data));
  result.type = type;
  result.rank = static_cast<int32_t>(rank);
}

}  // namespace ferrule::ort
