/// Owning handles and exceptions over ONNX Runtime's C API. Its own C++ wrapper keeps one global API table, and a
/// process may have several ONNX Runtimes open.
#pragma once

#include <ferrule/abi.h>
#include <onnxruntime_c_api.h>
#include <ferrule/status.hpp>

#include <algorithm>
#include <atomic>
#include <memory>
#include <sstream>
#include <stdexcept>

namespace ferrule::ort {

/// ONNX Runtime 1.18 has everything that is needed here.
inline constexpr uint32_t kApiVersion = 18;

inline constexpr const char* kCudaProvider = "CUDAExecutionProvider";

inline bool isAtLeast(const OrtApiBase& base, int minor) {
  std::istringstream text(base.GetVersionString());
  std::pair<int, int> version;
  char dot = 0;
  text >> version.first >> dot >> version.second;
  return version >= std::pair(1, minor);
}

/// The latest API from `apiOf` that lends a tensor's shape, which spares three allocations for each tensor of each
/// call.
inline std::atomic<const OrtApi*> shapeLendingApi = nullptr;

/// Null for an ONNX Runtime that is too old.
inline const OrtApi* apiOf(const OrtApiBase& base) {
  const OrtApi* api = base.GetApi(kApiVersion);
  if (isAtLeast(base, 24)) shapeLendingApi = api;
  return api;
}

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
  Owned<OrtTensorTypeAndShapeInfo> info(nullptr, api.ReleaseTensorTypeAndShapeInfo);
  ONNXTensorElementDataType type{};
  const int64_t* lent = nullptr;
  size_t rank = 0;
  if (&api == shapeLendingApi) {
    check(api, api.GetTensorElementTypeAndShapeDataReference(&value, &type, &lent, &rank));
  } else {
    info = create(api, api.ReleaseTensorTypeAndShapeInfo, api.GetTensorTypeAndShape, &value);
    check(api, api.GetTensorElementType(info.get(), &type));
    check(api, api.GetDimensionsCount(info.get(), &rank));
  }
  if (rank > FERRULE_MAX_RANK) throw std::runtime_error("a tensor has more axes than Ferrule's limit of 12");
  info ? check(api, api.GetDimensions(info.get(), result.shape, rank)) : void(std::copy_n(lent, rank, result.shape));
  check(api, api.GetTensorMutableData(const_cast<OrtValue*>(&value), &result.data));
  result.type = type;
  result.rank = static_cast<int32_t>(rank);
}

}  // namespace ferrule::ort
