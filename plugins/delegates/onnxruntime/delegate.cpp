/// The delegate that gives a part of a model to ONNX Runtime, as one session.
#include <ferrule/abi.h>
#include <ferrule/status.hpp>

#include <array>

#include "session.hpp"

namespace ferrule::ort {
namespace {

constexpr FerruleDelegate kDelegate{
    [](const FerruleHost* host, const FerrulePart* part, void** instance) {
      return catchStatus([&] { *instance = new Session(*host, *part); });
    },
    [](void* instance) { delete static_cast<Session*>(instance); },
    [](const void* instance, const DLTensor* inputs, FerruleResult* outputs) {
      return catchStatus([&] { static_cast<const Session*>(instance)->run(inputs, outputs); });
    },
    [](const char* runtime, DLDeviceType type) {
      bool computes = false;
      catchStatus([&] { computes = type == kDLCUDA && Runtime::open(runtime, type).hasCuda(); });
      return computes ? 1 : 0;
    }};
constexpr FerruleCreator kCreator{FERRULE_ABI_VERSION, "ferrule", "onnxruntime", "1", nullptr, &kDelegate, "cpu://"};
constexpr std::array kCreators{&kCreator};
constexpr FerruleLibrary kLibrary{FERRULE_ABI_VERSION, kCreators.data(), kCreators.size(), nullptr};

}  // namespace
}  // namespace ferrule::ort

const FerruleLibrary* ferrulePluginLibrary() {
  return &ferrule::ort::kLibrary;
}
