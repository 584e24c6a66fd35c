#include <sched.h>
#include <ferrule/error.hpp>
#include <ferrule/transport.hpp>

#include <cstring>

#include "thread_pool.hpp"

namespace ferrule::cpu {
namespace {

using namespace transport;

constexpr int kMostThreads = 1024;

class CpuStream final : public Stream {
 public:
  void copy(Address to, Address from, size_t bytes) override {
    std::memcpy(static_cast<std::byte*>(to.data) + to.offset, static_cast<std::byte*>(from.data) + from.offset, bytes);
  }

  void launch(Kernel& /*kernel*/, const LaunchGeometry& /*geometry*/, std::span<const KernelArg> /*args*/) override {
    throw Error(ErrorCode::kDevice, "the CPU runs native tactics, not kernels");
  }

  void synchronize() override {}
  void* native() const override { return nullptr; }
};

class CpuDevice final : public Device {
 public:
  using Device::Device;

  std::shared_ptr<void> allocate(size_t bytes) override { return allocateOnHost(bytes); }
  std::unique_ptr<Stream> createStream(void* /*native*/) override { return std::make_unique<CpuStream>(); }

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
  static int usableCores() {
    cpu_set_t cores{};
    // The call fails on a machine with more cores than the set holds.
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : kMostThreads;
  }
};

class CpuTransport final : public TransportPlugin {
 public:
  std::string scheme() const override { return "cpu"; }
  DLDeviceType deviceType() const override { return kDLCPU; }
  std::vector<TransportInfo> discover() override { return {{"cpu://", "cpu", "CPU", {}, kHost, {}}}; }
  std::unique_ptr<Device> open(const TransportInfo& info) override { return std::make_unique<CpuDevice>(info); }
};

}  // namespace
}  // namespace ferrule::cpu

ferrule::transport::TransportPlugin* ferruleTransportPlugin() {
  return new ferrule::cpu::CpuTransport;
}
