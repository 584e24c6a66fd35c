/// The whole contract of a device back end. Failures throw `Error`.
#pragma once

#include <ferrule/abi.h>

#include <ferrule/export.hpp>
#include <ferrule/tensor.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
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

struct TransportInfo {
  std::string uri;
  std::string scheme;
  std::string name;
  std::string architecture;  ///< Devices of one architecture load each other's compiled kernels.
  DLDevice device = kHost;
  LaunchLimits limits;
};

/// A module's kernels in each form that is at hand; any may be empty.
struct KernelCode {
  std::string name;
  std::string source;  ///< Portable, without the prelude.
  std::string ptx;
  std::string binary;
  std::string architecture;  ///< What `binary` is for; empty if the driver is to judge.
  std::string oldestDriver;  ///< For people to read.
};

/// The prelude and the source, marked so that a compiler's messages give the author's file and line.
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
[[noreturn]] FERRULE_API void failOnArg(size_t index, const KernelArg& arg);

/// An entry point, used by one thread at a time.
class FERRULE_API Kernel {
 public:
  virtual ~Kernel() = default;
  /// What this kernel can be launched with, which may be less than its device allows.
  virtual LaunchLimits limits() const = 0;
  /// Throws unless the kernel's parameters have the number and sizes of `args`.
  virtual void checkArgs(std::span<const KernelArg> args) const = 0;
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

/// Runs work in order, possibly later: host memory that it was given is in use until `synchronize`. Used by one
/// thread at a time.
class FERRULE_API Stream {
 public:
  virtual ~Stream() = default;
  /// Never called with 0 bytes.
  virtual void copy(Address to, Address from, size_t bytes) = 0;
  /// Never called with an empty grid.
  virtual void launch(Kernel& kernel, const LaunchGeometry& geometry, std::span<const KernelArg> args) = 0;
  /// Runs a native tactic, which enqueues work itself, with whatever the device needs to be current.
  virtual FerruleStatus call(FerruleRun run, const void* instance, const FerruleCall& arguments) {
    return run(instance, &arguments);
  }
  virtual void synchronize() = 0;
  virtual void* native() const = 0;
};

/// An open device. Thread-safe, and never destroyed.
class FERRULE_API Device {
 public:
  explicit Device(TransportInfo info);
  virtual ~Device() = default;

  const TransportInfo& info() const { return info_; }

  /// Aligned to 64 bytes at least. Releasing it is safe while enqueued work still uses it.
  virtual std::shared_ptr<void> allocate(size_t bytes) = 0;

  /// Wraps the caller's CUstream or cl_command_queue, or with null makes a stream of its own.
  virtual std::unique_ptr<Stream> createStream(void* native) = 0;

  /// The threads for native tactics: `count` of them, or with 0 as many as this process may use.
  virtual FerruleThreads threads(int count);

  /// Whether some form of `code` is for this device.
  virtual bool accepts(const KernelCode& code) const;

  /// Gives `code` with the forms added that spare this device a compilation when it loads.
  virtual KernelCode compile(const KernelCode& code);

  /// Loads the readiest form of `code`, once in a process.
  const Module& module(const KernelCode& code);

  Tensor empty(DataType type, const Shape& shape);

 protected:
  virtual std::unique_ptr<Module> load(const KernelCode& code);

 private:
  TransportInfo info_;
  std::mutex mutex_;
  std::map<std::array<uint64_t, 2>, std::unique_ptr<Module>> modules_;
};

}  // namespace ferrule::transport
