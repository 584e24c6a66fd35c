#include "guest_op.hpp"

#include <ferrule/data_type.hpp>
#include <ferrule/status.hpp>

#include <array>
#include <memory_resource>
#include <vector>

#include "ort_api.hpp"

namespace ferrule::ort {

struct GuestOp::Call : FerruleGuestCall {
  const OrtApi* api;
  OrtKernelContext* context;

  static void runWorkers(void* pool, int32_t count, void (*work)(void*, size_t), void* user) {
    const auto& call = *static_cast<Call*>(pool);
    // It fails only where `work` throws, which a task never does.
    call.api->ReleaseStatus(call.api->KernelContext_ParallelFor(call.context, work, count, 0, user));
  }

  static FerruleStatus makeOutput(FerruleGuestCall* self, size_t index, const int64_t* shape, int32_t rank,
                                  void** data) {
    const OrtApi& api = *static_cast<Call*>(self)->api;
    return catchStatus([&] {
      OrtValue* value = nullptr;
      check(api, api.KernelContext_GetOutput(static_cast<Call*>(self)->context, index, shape, rank, &value));
      check(api, api.GetTensorMutableData(value, data));
    });
  }
};

GuestOp::GuestOp(const OrtApi& api, const FerruleGuest& guest, int32_t threads)
    : OrtCustomOp{}, api_(&api), guest_(&guest), threads_(threads) {
  using Op = const OrtCustomOp*;
  version = kApiVersion;
  GetName = [](Op op) { return of(op).guest_->opType; };
  GetExecutionProviderType = [](Op /*op*/) -> const char* { return nullptr; };
  GetInputTypeCount = [](Op op) { return of(op).guest_->inputCount; };
  GetOutputTypeCount = [](Op op) { return of(op).guest_->outputCount; };
  GetInputType = [](Op op, size_t i) { return static_cast<ONNXTensorElementDataType>(of(op).guest_->inputTypes[i]); };
  GetOutputType = [](Op op, size_t i) { return static_cast<ONNXTensorElementDataType>(of(op).guest_->outputTypes[i]); };
  GetInputCharacteristic = GetOutputCharacteristic = [](Op /*op*/, size_t /*i*/) { return INPUT_OUTPUT_REQUIRED; };
  GetInputMemoryType = [](Op /*op*/, size_t /*i*/) { return OrtMemTypeDefault; };
  CreateKernelV2 = [](Op op, const OrtApi* /*api*/, const OrtKernelInfo* /*info*/, void** kernel) -> OrtStatusPtr {
    *kernel = const_cast<OrtCustomOp*>(op);
    return nullptr;
  };
  KernelDestroy = [](void* /*kernel*/) {};
  KernelComputeV2 = [](void* kernel, OrtKernelContext* context) {
    const FerruleStatus status = catchStatus([&] { of(kernel).compute(*context); });
    return status != nullptr ? of(kernel).api_->CreateStatus(ORT_FAIL, status) : nullptr;
  };
}

void GuestOp::compute(OrtKernelContext& context) const {
  std::array<std::byte, 2048> stack;
  std::pmr::monotonic_buffer_resource arena(stack.data(), stack.size());
  std::pmr::vector<FerruleResult> described(guest_->inputCount, &arena);
  std::pmr::vector<DLTensor> inputs(guest_->inputCount, &arena);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const OrtValue* value = nullptr;
    check(*api_, api_->KernelContext_GetInput(&context, i, &value));
    FerruleResult& input = described[i];
    describe(*api_, *value, input);
    inputs[i] = {input.data, {kDLCPU, 0}, input.rank, toDLPack(fromOnnx(input.type)), input.shape, nullptr, 0};
  }
  Call call{{inputs.data(), {&call, threads_, Call::runWorkers}, Call::makeOutput}, api_, &context};
  throwStatus(guest_->run(guest_, &call));
}

}  // namespace ferrule::ort
