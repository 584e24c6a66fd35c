/// A stand-in for an ONNX Runtime with the CUDA provider. It is the packaged one, computing on the CPU in memory from
/// the stand-in driver, and it takes and gives that driver's addresses wherever the real one would have a GPU's.
#include <cuda.h>
#include <dlfcn.h>

#pragma GCC visibility push(default)
#include <onnxruntime_c_api.h>
#pragma GCC visibility pop

#include <array>
#include <bit>
#include <cstdint>
#include <map>
#include <set>
#include <string_view>

namespace {

/// As in fake_cuda.cpp.
constexpr uintptr_t kDeviceBit = uintptr_t{1} << 62;

const OrtApi* real = nullptr;
const OrtMemoryInfo* gpuMemory = nullptr;
void* computeStream = nullptr;
OrtCustomOp original{};
std::map<void*, const OrtCustomOp*> opOfKernel;
const OrtCustomOp* runningOp = nullptr;
std::set<const OrtValue*> hostInputs;

void* flipped(const void* address) {
  return std::bit_cast<void*>(reinterpret_cast<uintptr_t>(address) ^ kDeviceBit);
}

template <class Body>
void inContext(const Body& body) {
  CUcontext context = nullptr;
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxPushCurrent(context);
  body();
  cuCtxPopCurrent(&context);
}

OrtStatus* failure(const char* message) {
  return real->CreateStatus(ORT_FAIL, message);
}

void replaceMemory(OrtApi& api) {
  api.CreateEnv = [](OrtLoggingLevel level, const char* name, OrtEnv** env) noexcept {
    static OrtMemoryInfo* cpu = nullptr;
    static OrtAllocator allocator{
        .version = 1,
        .Alloc =
            [](OrtAllocator*, size_t bytes) {
              CUdeviceptr address = 0;
              inContext([&] { cuMemAlloc(&address, bytes + 1); });
              return flipped(std::bit_cast<void*>(address));
            },
        .Free = [](OrtAllocator*,
                   void* data) { inContext([&] { cuMemFree(reinterpret_cast<CUdeviceptr>(flipped(data))); }); },
        .Info = [](const OrtAllocator*) -> const OrtMemoryInfo* { return cpu; }};
    real->ReleaseStatus(real->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &cpu));
    real->ReleaseStatus(real->CreateEnv(level, name, env));
    return real->RegisterAllocator(*env, &allocator);
  };
  api.CreateMemoryInfo = [](const char* name, OrtAllocatorType type, int, OrtMemType kind,
                            OrtMemoryInfo** info) noexcept {
    OrtStatus* status = std::string_view(name) == "Cuda" ? real->CreateCpuMemoryInfo(type, kind, info) : failure(name);
    gpuMemory = *info;
    return status;
  };
  api.CreateTensorWithDataAsOrtValue = [](const OrtMemoryInfo* info, void* data, size_t bytes, const int64_t* shape,
                                          size_t rank, ONNXTensorElementDataType type, OrtValue** value) noexcept {
    const bool isOnGpu = (reinterpret_cast<uintptr_t>(data) & kDeviceBit) != 0;
    if (bytes > 0 && isOnGpu != (info == gpuMemory)) return failure("a tensor is not where it is said to be");
    return real->CreateTensorWithDataAsOrtValue(info, isOnGpu ? flipped(data) : data, bytes, shape, rank, type, value);
  };
  api.GetTensorMutableData = [](OrtValue* value, void** data) noexcept {
    OrtStatus* status = real->GetTensorMutableData(value, data);
    const bool isInCpuOp = runningOp != nullptr && original.GetExecutionProviderType(runningOp) == nullptr;
    if (*data != nullptr && !isInCpuOp && !hostInputs.contains(value)) *data = flipped(*data);
    return status;
  };
}

void addProvider(OrtApi& api) {
  api.GetAvailableProviders = [](char*** names, int* count) noexcept -> OrtStatus* {
    static std::array all{const_cast<char*>("CUDAExecutionProvider"), const_cast<char*>("CPUExecutionProvider")};
    *names = all.data();
    *count = all.size();
    return nullptr;
  };
  api.ReleaseAvailableProviders = [](char**, int) noexcept -> OrtStatus* { return nullptr; };
  api.CreateCUDAProviderOptions = [](OrtCUDAProviderOptionsV2**) noexcept -> OrtStatus* { return nullptr; };
  api.UpdateCUDAProviderOptions = [](OrtCUDAProviderOptionsV2*, const char* const*, const char* const*,
                                     size_t) noexcept -> OrtStatus* { return nullptr; };
  api.UpdateCUDAProviderOptionsWithValue = [](OrtCUDAProviderOptionsV2*, const char* key, void* value) noexcept {
    computeStream = value;
    return std::string_view(key) == "user_compute_stream" && value != nullptr ? nullptr : failure(key);
  };
  api.SessionOptionsAppendExecutionProvider_CUDA_V2 = [](OrtSessionOptions* options,
                                                         const OrtCUDAProviderOptionsV2*) noexcept {
    return real->AddSessionConfigEntry(options, "session.use_env_allocators", "1");
  };
}

/// Runs the provider's custom operators as the CPU's, each to its end.
void replaceOperators(OrtApi& api) {
  api.CustomOpDomain_Add = [](OrtCustomOpDomain* domain, const OrtCustomOp* given) noexcept {
    auto& op = *const_cast<OrtCustomOp*>(given);
    original = op;
    op.GetExecutionProviderType = [](const OrtCustomOp*) -> const char* { return nullptr; };
    op.CreateKernelV2 = [](const OrtCustomOp* self, const OrtApi* ortApi, const OrtKernelInfo* info, void** kernel) {
      OrtStatus* status = original.CreateKernelV2(self, ortApi, info, kernel);
      opOfKernel[*kernel] = self;
      return status;
    };
    op.KernelComputeV2 = [](void* kernel, OrtKernelContext* context) {
      runningOp = opOfKernel[kernel];
      OrtStatus* status = original.KernelComputeV2(kernel, context);
      inContext([] { cuStreamSynchronize(static_cast<CUstream>(computeStream)); });
      runningOp = nullptr;
      hostInputs.clear();
      return status;
    };
    return real->CustomOpDomain_Add(domain, given);
  };
  api.KernelContext_GetInput = [](const OrtKernelContext* context, size_t index, const OrtValue** value) noexcept {
    OrtStatus* status = real->KernelContext_GetInput(context, index, value);
    if (runningOp->GetInputMemoryType(runningOp, index) == OrtMemTypeCPUInput) hostInputs.insert(*value);
    return status;
  };
  api.KernelContext_GetGPUComputeStream = [](const OrtKernelContext*, void** stream) noexcept -> OrtStatus* {
    *stream = computeStream;
    return nullptr;
  };
}

}  // namespace

const OrtApiBase* OrtGetApiBase() noexcept {
  static const OrtApi api = [] {
    void* library = dlopen(PACKAGED_RUNTIME, RTLD_NOW | RTLD_LOCAL);
    real = reinterpret_cast<decltype(&OrtGetApiBase)>(dlsym(library, "OrtGetApiBase"))()->GetApi(ORT_API_VERSION);
    OrtApi changed = *real;
    replaceMemory(changed);
    addProvider(changed);
    replaceOperators(changed);
    return changed;
  }();
  static const OrtApiBase base{[](uint32_t) noexcept { return &api; }, []() noexcept { return "1.18"; }};
  return &base;
}
