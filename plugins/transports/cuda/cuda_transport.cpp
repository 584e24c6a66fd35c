#include <ferrule/transport.hpp>

#include <algorithm>
#include <bit>

#include "cuda_api.hpp"
#include "cuda_kernel.hpp"
#include "nvrtc.hpp"

namespace ferrule::cuda {
namespace {

using transport::Address;
using transport::KernelCode;
using transport::TransportInfo;

class Stream final : public transport::Stream {
 public:
  Stream(CUcontext context, CUstream callers, const std::string& uri)
      : context_(context),
        stream_(callers),
        isOwn_(callers == nullptr),
        submission_(transport::nativeSubmissionMutex(uri)) {
    const ContextScope scope(context_);
    // A blocking stream is ordered with the default one, where callers who name no stream leave their inputs.
    if (isOwn_) check(api().cuStreamCreate(&stream_, CU_STREAM_DEFAULT), "cuStreamCreate");
  }

  // NOLINTNEXTLINE(bugprone-exception-escape): only the first call of `api` can throw.
  ~Stream() override {
    const ContextScope scope(context_);
    if (isOwn_) api().cuStreamDestroy(stream_);
  }

  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  /// Takes no submission mutex: with pageable host memory, these calls wait for the device.
  void copy(Address to, Address from, size_t bytes) override {
    const auto device = [](Address address) { return std::bit_cast<CUdeviceptr>(address.data) + address.offset; };
    const auto host = [](Address address) { return static_cast<std::byte*>(address.data) + address.offset; };
    const ContextScope scope(context_);
    if (to.onHost) {
      check(api().cuMemcpyDtoHAsync(host(to), device(from), bytes, stream_), "cuMemcpyDtoHAsync");
    } else if (from.onHost) {
      check(api().cuMemcpyHtoDAsync(device(to), host(from), bytes, stream_), "cuMemcpyHtoDAsync");
    } else {
      check(api().cuMemcpyDtoDAsync(device(to), device(from), bytes, stream_), "cuMemcpyDtoDAsync");
    }
  }

  void launch(transport::Kernel& kernel, const transport::LaunchGeometry& geometry,
              std::span<const transport::KernelArg> args) override {
    const ContextScope scope(context_);
    const std::scoped_lock lock(submission_);
    static_cast<Kernel&>(kernel).launch(geometry, args, stream_);
  }

  FerruleStatus call(FerruleRun run, const void* instance, const FerruleCall& arguments) override {
    const ContextScope scope(context_);
    return run(instance, &arguments);
  }

  void synchronize() override {
    const ContextScope scope(context_);
    check(api().cuStreamSynchronize(stream_), "cuStreamSynchronize");
  }

  void* native() const override { return stream_; }

 private:
  CUcontext context_;
  CUstream stream_;
  bool isOwn_;
  std::mutex& submission_;
};

CUdevice deviceAt(int index) {
  CUdevice device = 0;
  check(api().cuDeviceGet(&device, index), "cuDeviceGet");
  return device;
}

/// Works in the primary context, which PyTorch and CuPy share.
class Device final : public transport::Device {
 public:
  explicit Device(const TransportInfo& info) : transport::Device(info) {
    check(api().cuDevicePrimaryCtxRetain(&context_, deviceAt(info.device.device_id)), "cuDevicePrimaryCtxRetain");
  }

  std::shared_ptr<void> allocate(size_t bytes) override {
    const ContextScope scope(context_);
    CUdeviceptr memory = 0;
    check(api().cuMemAlloc(&memory, std::max<size_t>(bytes, 1)),
          ("allocating " + std::to_string(bytes) + " bytes").c_str());
    return {std::bit_cast<void*>(memory), [context = context_](void* held) {
              const ContextScope freeing(context);
              api().cuCtxSynchronize();  // cuMemFree waits too in practice, but does not promise to.
              api().cuMemFree(std::bit_cast<CUdeviceptr>(held));
            }};
  }

  std::unique_ptr<transport::Stream> createStream(void* native) override {
    return std::make_unique<Stream>(context_, static_cast<CUstream>(native), info().uri);
  }

  bool accepts(const KernelCode& code) const override {
    return !code.source.empty() || !code.ptx.empty() || !code.binary.empty();
  }

  KernelCode compile(const KernelCode& code) override {
    const Nvrtc* compiler = code.source.empty() ? nullptr : driversCompiler();
    if (compiler == nullptr) return code;
    return {code.name,
            code.source,
            code.ptx.empty() ? compiler->toPtx(code) : code.ptx,
            compiler->toCubin(code, info().architecture),
            info().architecture,
            "CUDA " + std::to_string(std::min(driverMajor(), CUDA_VERSION / 1000)) + ".0"};
  }

 private:
  std::unique_ptr<transport::Module> load(const KernelCode& code) override {
    return std::make_unique<Module>(code, context_, info());
  }

  CUcontext context_ = nullptr;
};

TransportInfo describe(int index) {
  const CUdevice device = deviceAt(index);
  const auto get = [&](CUdevice_attribute attribute) {
    int value = 0;
    check(api().cuDeviceGetAttribute(&value, attribute, device), "cuDeviceGetAttribute");
    return value;
  };
  std::array<char, 256> name{};
  check(api().cuDeviceGetName(name.data(), name.size() - 1, device), "cuDeviceGetName");
  const int capability =
      get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 + get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  return {"cuda://" + std::to_string(index),
          "cuda",
          name.data(),
          "sm_" + std::to_string(capability),
          {kDLCUDA, index},
          {{get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X), get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y),
            get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)},
           {get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X), get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y),
            get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)},
           get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
           get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)}};
}

class Transport final : public transport::TransportPlugin {
 public:
  std::string scheme() const override { return "cuda"; }
  DLDeviceType deviceType() const override { return kDLCUDA; }

  std::vector<TransportInfo> discover() override {
    check(api().cuInit(0), "cuInit");
    int count = 0;
    check(api().cuDeviceGetCount(&count), "cuDeviceGetCount");
    std::vector<TransportInfo> found(count);
    for (int index = 0; index < count; ++index) found[index] = describe(index);
    return found;
  }

  std::unique_ptr<transport::Device> open(const TransportInfo& info) override { return std::make_unique<Device>(info); }

  KernelCode compileAhead(const KernelCode& code) override {
    KernelCode compiled = code;
    if (const Nvrtc* compiler = Nvrtc::find(CUDA_VERSION / 1000)) compiled.ptx = compiler->toPtx(code);
    return compiled;
  }
};

}  // namespace
}  // namespace ferrule::cuda

ferrule::transport::TransportPlugin* ferruleTransportPlugin() {
  return new ferrule::cuda::Transport;
}
