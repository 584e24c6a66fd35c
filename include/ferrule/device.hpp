/// The whole contract of a device back end. Failures throw `Error`.
#pragma once

#include <ferrule/abi.h>

#include <ferrule/export.hpp>
#include <ferrule/memory.hpp>
#include <ferrule/tensor.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace ferrule::transport {

struct LaunchLimits {
  std::array<int64_t, 3> grid{};
  std::array<int64_t, 3> block{};
  int64_t threadsPerBlock = 0;
  int64_t sharedMem = 0;
};

/// What tells a physical device from others. An identifier that is all zeros is absent.
struct DeviceIdentity {
  std::array<uint8_t, 16> uuid{};
  std::array<uint32_t, 4> pciAddress{};  ///< Domain, bus, device, function.
  std::array<uint8_t, 8> luid{};
  uint32_t vendorId = 0;
  uint32_t deviceId = 0;

  bool operator==(const DeviceIdentity&) const = default;
};

/// Of the host's own memory, which has no identifier to ask for.
inline constexpr DeviceIdentity kHostIdentity{{'f', 'e', 'r', 'r', 'u', 'l', 'e', ' ', 'h', 'o', 's', 't'}};

struct TransportInfo {
  std::string uri;
  std::string scheme;
  std::string name;
  std::string architecture;  ///< Devices of one architecture load each other's compiled kernels.
  DLDevice device = kHost;
  LaunchLimits limits;
  DeviceIdentity identity;
  /// Whether its kernels use the host's memory at full speed, so that engines share where they would copy.
  bool hasUnifiedMemory = false;
  /// Whether only one thread may use its context at a time, so that a run or a copy holds the context mutex.
  bool hasExclusiveContext = false;
};

/// A module's kernels in each form that is at hand; any may be empty.
struct KernelCode {
  std::string name;
  std::string source;  ///< Portable, without the prelude.
  std::string ptx;
  std::string binary;
  std::string architecture;                    ///< What `binary` is for; empty if the driver is to judge.
  std::string oldestDriver;                    ///< For people to read.
  const TVMFuncRegistry* functions = nullptr;  ///< A plugin's own code for the CPU.
};

/// The function registry of a binary for the CPU, which is a shared library.
inline constexpr const char* kCpuRegistrySymbol = "ferruleKernels";

/// The source, marked so that a compiler's messages give the author's file and line.
FERRULE_API std::string withLineMark(const KernelCode& code);
/// The same, after the prelude.
FERRULE_API std::string withPrelude(const KernelCode& code);

struct LaunchGeometry {
  std::array<uint32_t, 3> grid{};
  std::array<uint32_t, 3> block{};
  uint32_t sharedMem = 0;
};

/// The bytes of one of a kernel's parameters.
struct KernelArg {
  uint64_t bits = 0;
  uint32_t size = 0;
  bool isMemory = false;
  bool isFloat = false;
};

/// The errors of `Kernel::checkArgs`.
FERRULE_API void requireArgCount(size_t paramCount, std::span<const KernelArg> args);
[[noreturn]] FERRULE_API void failOnArg(size_t index, const KernelArg& arg, std::string_view parameter = {});

/// An entry point, used by one thread at a time.
class FERRULE_API Kernel {
 public:
  virtual ~Kernel() = default;
  /// What this kernel can be launched with, which may be less than its device allows.
  virtual LaunchLimits limits() const = 0;
  /// Throws unless the kernel's parameters have the number and sizes of `args`.
  virtual void checkArgs(std::span<const KernelArg> args) const = 0;
  /// Where a block's threads take turns, reverses their order from now on. That shows up a missing barrier.
  virtual void runThreadsBackwards() {}
  /// How the CPU, which has no stream, launches a kernel: on the threads of `call`. Never called with an empty grid.
  virtual void runOnHost(const LaunchGeometry& /*geometry*/, std::span<const KernelArg> /*args*/,
                         const FerruleCall& /*call*/) {}
};

/// Loaded kernels. Thread-safe.
class FERRULE_API Module {
 public:
  virtual ~Module() = default;
  virtual std::unique_ptr<Kernel> kernel(const std::string& name) const = 0;
};

/// A place in the host's memory or the stream's device's.
struct Address {
  void* data = nullptr;
  size_t offset = 0;
  bool onHost = true;
};

/// The point that a stream had reached when this was last recorded. Thread-safe; it may outlive its stream.
class FERRULE_API Event {
 public:
  explicit Event(Device& device);
  virtual ~Event() = default;
  Device& device() const { return *device_; }
  virtual void wait() = 0;
  /// Whether the work up to it is done. Unless this is a `PolledEvent`, it waits for that.
  bool isDone();

 private:
  std::shared_ptr<Device> device_;
};

/// An event whose driver can be asked about it without waiting.
class FERRULE_API PolledEvent : public Event {
 public:
  using Event::Event;
  /// Whether the work up to it is done.
  virtual bool poll() = 0;
};

/// Runs work in order, possibly later: memory that it was given is in use until then. Used by one thread at a time.
class FERRULE_API Stream {
 public:
  explicit Stream(Device& device);
  virtual ~Stream() = default;
  Device& device() const { return *device_; }
  /// Starts the work so far, and gives an event for it: the same object each time, or null if that work is done.
  virtual std::shared_ptr<Event> record() { return nullptr; }
  /// Orders later work after `event`. For an event of its own device it should not block.
  virtual void waitFor(Event& event) { event.wait(); }
  /// Never called with 0 bytes.
  virtual void copy(Address to, Address from, size_t bytes) = 0;
  /// Never called with an empty grid.
  virtual void launch(Kernel& kernel, const LaunchGeometry& geometry, std::span<const KernelArg> args);
  /// Runs a native tactic, which enqueues work itself, with whatever the device needs to be current.
  virtual FerruleStatus call(FerruleRun run, const void* instance, const FerruleCall& arguments) {
    return run(instance, &arguments);
  }
  /// From here to `endBatch`, launches and copies within the device may be held back until any other call, so that a
  /// stretch of them that an earlier batch had is submitted in one piece.
  virtual void beginBatch() {}
  virtual void submitBatch() {}
  virtual void endBatch() {}
  /// Whether the stream's owner is recording its work to run later, as into a CUDA graph. There is then nothing to wait
  /// for, and `record` gives null.
  virtual bool isCapturing() const { return false; }
  virtual void synchronize() = 0;
  virtual void* native() const { return nullptr; }

 private:
  std::shared_ptr<Device> device_;
};

/// A device, open in one context, for as long as anything that it made lives. Thread-safe.
class FERRULE_API Device : public std::enable_shared_from_this<Device> {
 public:
  explicit Device(TransportInfo info);
  virtual ~Device() = default;

  const TransportInfo& info() const { return info_; }

  bool isHost() const { return info_.device.device_type == kDLCPU; }

  /// Throws in a child of `fork`, where a driver that the parent opened would hang.
  void requireUsable() const;

  /// Aligned to 64 bytes at least.
  virtual std::shared_ptr<Memory> allocate(size_t bytes) = 0;

  /// The same bytes as `from`, which is not empty and is on a device with a declared path to this one. Where that
  /// cannot be done, gives null and says why, or throws the reason.
  virtual std::shared_ptr<Memory> share(const std::shared_ptr<Memory>& from, std::string& whyNot);

  /// Memory that a device of this scheme exported in another process. Takes `descriptor` over.
  virtual std::shared_ptr<Memory> importMemory(int descriptor);

  /// Describes memory of this device's. With `base`, it is the same bytes as that.
  std::shared_ptr<Memory> describe(void* handle, size_t size, std::shared_ptr<void> resources,
                                   const std::shared_ptr<Memory>& base = nullptr);

  /// Wraps the caller's CUstream or cl_command_queue, or with null makes a stream of its own.
  virtual std::unique_ptr<Stream> createStream(void* native) = 0;

  /// The threads for native tactics: `count` of them, or with 0 as many as this process may use.
  virtual FerruleThreads threads(int count);

  /// Gives `code` with the forms added that spare this device a compilation when it loads.
  virtual KernelCode compile(const KernelCode& code);

  /// Loads the readiest form of `code`, once. The module must not outlive this device, or the code's `functions`.
  std::shared_ptr<const Module> module(const KernelCode& code);

  Tensor empty(DataType type, const Shape& shape);

 protected:
  virtual std::unique_ptr<Module> load(const KernelCode& code);

 private:
  TransportInfo info_;
  uint32_t forks_;
  std::mutex mutex_;
  std::map<std::array<uint64_t, 2>, std::shared_ptr<const Module>> modules_;
};

}  // namespace ferrule::transport
