#include <ferrule/transport.hpp>

#include <algorithm>
#include <bit>

#include "architecture.hpp"
#include "cuda_api.hpp"
#include "cuda_kernel.hpp"
#include "cuda_memory.hpp"
#include "cuda_sharing.hpp"
#include "cuda_stream.hpp"
#include "nvrtc.hpp"

namespace ferrule::cuda {
namespace {

using transport::KernelCode;
using transport::Memory;
using transport::NativeHandleType;
using transport::TransportInfo;

constexpr uint32_t kNvidia = 0x10DE;

CUdevice deviceAt(int index) {
  CUdevice device = 0;
  check(api().cuDeviceGet(&device, index), "cuDeviceGet");
  return device;
}

/// Absent for what is no live context.
std::optional<CUdevice> deviceOf(CUcontext context) {
  if (context == nullptr || api().cuCtxPushCurrent(context) != CUDA_SUCCESS) return std::nullopt;
  CUdevice device = 0;
  const CUresult result = api().cuCtxGetDevice(&device);
  api().cuCtxPopCurrent(&context);
  return result == CUDA_SUCCESS ? std::optional(device) : std::nullopt;
}

class Device final : public transport::Device {
 public:
  Device(const TransportInfo& info, const std::shared_ptr<void>& context)
      : transport::Device(info),
        context_(std::static_pointer_cast<CUctx_st>(context)),
        blocks_(std::make_shared<BlockCache>(context_)) {
    if (deviceOf(context_.get()) != deviceAt(info.device.device_id)) {
      throw Error(ErrorCode::kInvalidArgument, "the context is not one of " + info.uri);
    }
  }

  std::shared_ptr<Memory> allocate(size_t bytes) override {
    auto [address, owner] = blocks_->allocate(bytes);
    return describe(std::bit_cast<void*>(address), bytes, std::move(owner));
  }

  std::shared_ptr<Memory> share(const std::shared_ptr<Memory>& from, std::string& /*whyNot*/) override {
    const Mapped mapped =
        from->device->isHost() ? mapHostMemory(context_.get(), from, *this) : mapExternalMemory(context_.get(), *from);
    return describe(std::bit_cast<void*>(mapped.address), from->size, mapped.resources, from);
  }

  std::unique_ptr<transport::Stream> createStream(void* native) override {
    return std::make_unique<Stream>(*this, context_.get(), static_cast<CUstream>(native));
  }

  KernelCode compile(const KernelCode& code) override {
    const Nvrtc* compiler = code.source.empty() ? nullptr : driversCompiler();
    return compiler != nullptr ? compiler->compileFor(code, info().architecture) : code;
  }

 private:
  std::unique_ptr<transport::Module> load(const KernelCode& code) override {
    return std::make_unique<Module>(code, context_, info());
  }

  std::shared_ptr<CUctx_st> context_;
  std::shared_ptr<BlockCache> blocks_;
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
  CUuuid uuid{};
  check(api().cuDeviceGetUuid(&uuid, device), "cuDeviceGetUuid");
  const auto number = [&](CUdevice_attribute attribute) { return static_cast<uint32_t>(get(attribute)); };
  const transport::DeviceIdentity identity{
      .uuid = std::bit_cast<std::array<uint8_t, 16>>(uuid),
      .pciAddress = {number(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID), number(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID),
                     number(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)},
      .vendorId = kNvidia};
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
           get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)},
          identity};
}

class Transport final : public transport::TransportPlugin {
 public:
  std::string scheme() const override { return "cuda"; }
  DLDeviceType deviceType() const override { return kDLCUDA; }

  std::optional<NativeHandleType> contextType() const override { return NativeHandleType::CudaContext; }

  void declare() const override {
    transport::declareBackendHandlesScheme("BufferCuda", "cuda");
    for (const char* host : {"cpu", "shm"}) transport::declareSchemeInterop("BufferCuda", host, "cuda", false);
    transport::declareSchemeInterop("BufferCuda", "vulkan", "cuda", true);
  }

  std::vector<TransportInfo> discover() override {
    check(api().cuInit(0), "cuInit");
    check(api().cuDeviceGetCount(&count_), "cuDeviceGetCount");
    std::vector<TransportInfo> found(count_);
    for (int index = 0; index < count_; ++index) found[index] = describe(index);
    return found;
  }

  /// The context is the primary one, which PyTorch and CuPy share.
  std::shared_ptr<void> createNativeHandle(const TransportInfo& info, NativeHandleType type) override {
    const CUdevice device = deviceAt(info.device.device_id);
    if (type == NativeHandleType::CudaDevice) return {std::bit_cast<void*>(intptr_t{device}), [](void* /*number*/) {}};
    if (type != NativeHandleType::CudaContext) return nullptr;
    CUcontext context = nullptr;
    check(api().cuDevicePrimaryCtxRetain(&context, device), "cuDevicePrimaryCtxRetain");
    return {context, [device](CUcontext /*primary*/) { api().cuDevicePrimaryCtxRelease(device); }};
  }

  std::shared_ptr<transport::Device> open(const TransportInfo& info, const std::shared_ptr<void>& context) override {
    return std::make_shared<Device>(info, context);
  }

  bool identifies(NativeHandleType type) const override {
    return type == NativeHandleType::CudaDevice || type == NativeHandleType::CudaContext;
  }

  std::optional<size_t> identify(void* handle, NativeHandleType type) override {
    auto device = reinterpret_cast<intptr_t>(handle);
    if (type == NativeHandleType::CudaContext)
      device = deviceOf(static_cast<CUcontext>(handle)).value_or(CU_DEVICE_INVALID);
    for (int index = 0; index < count_; ++index) {
      if (deviceAt(index) == device) return index;
    }
    return std::nullopt;
  }

  bool accepts(const FerruleModule& module, const std::string& architecture) const override {
    return canLoad(module, architecture);
  }

  bool runs(const std::string& architecture, const std::string& builtFor) const override {
    return canRun(architecture, builtFor);
  }

  KernelCode compileAhead(const KernelCode& code, const std::string& architecture) override {
    const Nvrtc* compiler = code.source.empty() ? nullptr : Nvrtc::find(CUDA_VERSION / 1000);
    return compiler != nullptr ? compiler->compileFor(code, architecture) : code;
  }

 private:
  int count_ = 0;
};

}  // namespace
}  // namespace ferrule::cuda

ferrule::transport::TransportPlugin* ferruleTransportPlugin() {
  return new ferrule::cuda::Transport;
}
