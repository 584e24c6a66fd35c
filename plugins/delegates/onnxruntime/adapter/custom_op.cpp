#include "custom_op.hpp"

#include <ferrule/data_type.hpp>
#include <ferrule/status.hpp>

#include <utility>

#if __has_feature(thread_sanitizer)
#include <sanitizer/tsan_interface.h>
#endif

#include "ort_api.hpp"

namespace ferrule::ort {
namespace {

// ONNX Runtime's pool orders its tasks with their caller, but ThreadSanitizer cannot see inside it.
#if __has_feature(thread_sanitizer)
void markRelease(void* job) {
  __tsan_release(job);
}
void markAcquire(void* job) {
  __tsan_acquire(job);
}
#else
void markRelease(void* /*job*/) {}
void markAcquire(void* /*job*/) {}
#endif

struct Job {
  static void run(void* job, size_t worker) {
    markAcquire(job);
    static_cast<Job*>(job)->work(static_cast<Job*>(job)->user, worker);
    markRelease(job);
  }

  void (*work)(void*, size_t);
  void* user;
};

struct NodeKernel {
  const OrtApi* api;
  Kernel compute;
};

OrtCustomOpInputOutputCharacteristic characteristicOf(const OpSpec::Port& port) {
  return port.optional ? INPUT_OUTPUT_OPTIONAL : INPUT_OUTPUT_REQUIRED;
}

ONNXTensorElementDataType typeOf(const OpSpec::Port& port) {
  return static_cast<ONNXTensorElementDataType>(port.type);
}

}  // namespace

KernelCall::KernelCall(const OrtApi& api, OrtKernelContext& context) : api_(api), context_(context) {
  size_t count = 0;
  check(api, api.KernelContext_GetInputCount(&context, &count));
  values_.resize(count);
  described_.resize(count);
  inputs_.resize(count, {.device = {kDLCPU, 0}, .ndim = -1});
  for (size_t i = 0; i < count; ++i) {
    check(api, api.KernelContext_GetInput(&context, i, &values_[i]));
    if (values_[i] == nullptr) continue;
    FerruleResult& input = described_[i];
    describe(api, *values_[i], input);
    inputs_[i] = {input.data, {kDLCPU, 0}, input.rank, toDLPack(fromOnnx(input.type)), input.shape, nullptr, 0};
  }
}

OrtValue* KernelCall::output(size_t index, std::span<const int64_t> shape) const {
  OrtValue* value = nullptr;
  check(api_, api_.KernelContext_GetOutput(&context_, index, shape.data(), shape.size(), &value));
  return value;
}

void* KernelCall::dataOf(OrtValue& value) const {
  void* data = nullptr;
  check(api_, api_.GetTensorMutableData(&value, &data));
  return data;
}

void* KernelCall::computeStream() const {
  void* stream = nullptr;
  check(api_, api_.KernelContext_GetGPUComputeStream(&context_, &stream));
  return stream;
}

FerruleThreads KernelCall::threads(int32_t count) {
  return {this, count, [](void* pool, int32_t workers, void (*work)(void*, size_t), void* user) {
            const auto& call = *static_cast<KernelCall*>(pool);
            Job job{work, user};
            markRelease(&job);
            // It fails only where `work` throws, which a task never does.
            call.api_.ReleaseStatus(call.api_.KernelContext_ParallelFor(&call.context_, Job::run, workers, 0, &job));
            markAcquire(&job);
          }};
}

CustomOp::CustomOp(const OrtApi& api, OpSpec spec) : OrtCustomOp{}, api_(&api), spec_(std::move(spec)) {
  using Op = const OrtCustomOp*;
  version = kApiVersion;
  GetName = [](Op op) { return of(op).spec_.name.c_str(); };
  GetExecutionProviderType = [](Op op) { return of(op).spec_.provider; };
  GetStartVersion = [](Op op) { return of(op).spec_.firstOpset; };
  GetEndVersion = [](Op op) { return of(op).spec_.lastOpset; };
  GetInputTypeCount = [](Op op) { return of(op).spec_.inputs.size(); };
  GetOutputTypeCount = [](Op op) { return of(op).spec_.outputs.size(); };
  GetInputType = [](Op op, size_t i) { return typeOf(of(op).spec_.inputs[i]); };
  GetOutputType = [](Op op, size_t i) { return typeOf(of(op).spec_.outputs[i]); };
  GetInputCharacteristic = [](Op op, size_t i) { return characteristicOf(of(op).spec_.inputs[i]); };
  GetOutputCharacteristic = [](Op op, size_t i) { return characteristicOf(of(op).spec_.outputs[i]); };
  GetInputMemoryType = [](Op op, size_t i) {
    return of(op).spec_.inputs[i].onHost ? OrtMemTypeCPUInput : OrtMemTypeDefault;
  };
  CreateKernelV2 = [](Op op, const OrtApi* /*api*/, const OrtKernelInfo* info, void** kernel) {
    const CustomOp& self = of(op);
    return asStatus(*self.api_, [&] { *kernel = new NodeKernel{self.api_, self.spec_.makeKernel(*info)}; });
  };
  KernelDestroy = [](void* kernel) { delete static_cast<NodeKernel*>(kernel); };
  KernelComputeV2 = [](void* kernel, OrtKernelContext* context) {
    const auto& node = *static_cast<NodeKernel*>(kernel);
    return asStatus(*node.api, [&] {
      KernelCall call(*node.api, *context);
      node.compute(call);
    });
  };
  if (!spec_.inferShapes) return;
  InferOutputShapeFn = [](Op op, OrtShapeInferContext* context) -> OrtStatusPtr {
    // ONNX Runtime drops a status from here. The node's kernel meets the same failure, and tells it.
    catchStatus([&] { of(op).spec_.inferShapes(*context); });
    return nullptr;
  };
}

}  // namespace ferrule::ort
