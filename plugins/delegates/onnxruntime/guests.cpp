#include "guests.hpp"

#include <ferrule/status.hpp>

#include "ort_api.hpp"

namespace ferrule::ort {
namespace {

void runGuest(const FerruleGuest& guest, KernelCall& kernel, int32_t threads) {
  struct Call : FerruleGuestCall {
    KernelCall* kernel;
  };
  const auto output = [](FerruleGuestCall* self, size_t index, const int64_t* shape, int32_t rank, void** data) {
    const KernelCall& owner = *static_cast<Call*>(self)->kernel;
    return catchStatus([&] { *data = owner.dataOf(*owner.output(index, {shape, shape + rank})); });
  };
  Call call{{kernel.inputs().data(), kernel.threads(threads), output}, &kernel};
  if (guest.device.device_type != kDLCPU) {
    call.stream = kernel.computeStream();
    for (size_t i = 0; i < guest.inputCount; ++i) {
      if (guest.inputsOnHost[i] == 0) kernel.inputs()[i].device = guest.device;
    }
  }
  throwStatus(guest.run(&guest, &call));
}

}  // namespace

OpSpec specOf(const FerruleGuest& guest, int32_t threads) {
  OpSpec spec{.name = guest.opType, .provider = guest.device.device_type == kDLCUDA ? kCudaProvider : nullptr};
  for (size_t i = 0; i < guest.inputCount; ++i)
    spec.inputs.push_back({.type = guest.inputTypes[i], .onHost = guest.inputsOnHost[i] != 0});
  for (const int32_t type : std::span(guest.outputTypes, guest.outputCount)) spec.outputs.push_back({type});
  spec.makeKernel = [&guest, threads](const OrtKernelInfo& /*info*/) -> Kernel {
    return [&guest, threads](KernelCall& call) { runGuest(guest, call, threads); };
  };
  return spec;
}

}  // namespace ferrule::ort
