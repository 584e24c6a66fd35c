#include <ferrule/error.hpp>
#include <ferrule/host_stream.hpp>
#include <ferrule/transport.hpp>

#include "cpu_kernel.hpp"
#include "thread_pool.hpp"
#include "usable_cores.hpp"

namespace ferrule::cpu {
namespace {

using namespace transport;

class CpuDevice final : public Device {
 public:
  using Device::Device;

  std::shared_ptr<Memory> allocate(size_t bytes) override {
    std::shared_ptr<void> block = allocateOnHost(bytes);
    void* address = block.get();
    return describe(address, bytes, std::move(block));
  }

  std::unique_ptr<Stream> createStream(void* /*native*/) override { return std::make_unique<HostStream>(*this); }

  FerruleThreads threads(int count) override {
    if (count < 0 || count > kMostThreads) {
      throw Error(ErrorCode::kInvalidArgument,
                  "threads must be from 1 to " + std::to_string(kMostThreads) + ", not " + std::to_string(count));
    }
    return {nullptr, count > 0 ? count : usableCores(),
            [](void* /*pool*/, int32_t workers, void (*work)(void*, size_t), void* user) {
              runOnPool(workers, work, user);
            }};
  }

 private:
  std::unique_ptr<transport::Module> load(const KernelCode& code) override { return std::make_unique<Module>(code); }
};

class CpuTransport final : public TransportPlugin {
 public:
  std::string scheme() const override { return "cpu"; }
  DLDeviceType deviceType() const override { return kDLCPU; }
  void declare() const override { declareBackendHandlesScheme("BufferCpu", "cpu"); }

  std::vector<TransportInfo> discover() override {
    return {{.uri = "cpu://", .scheme = "cpu", .name = "CPU", .limits = kLimits, .identity = kHostIdentity}};
  }

  std::shared_ptr<Device> open(const TransportInfo& info, const std::shared_ptr<void>& /*context*/) override {
    return std::make_shared<CpuDevice>(info);
  }

  bool accepts(const FerruleModule& module, const std::string& /*architecture*/) const override {
    return module.functions != nullptr;
  }
};

}  // namespace
}  // namespace ferrule::cpu

ferrule::transport::TransportPlugin* ferruleTransportPlugin() {
  return new ferrule::cpu::CpuTransport;
}
