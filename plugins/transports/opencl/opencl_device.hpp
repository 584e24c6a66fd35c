#pragma once

#include <ferrule/device.hpp>

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "opencl_api.hpp"

namespace ferrule::opencl {

/// A tensor's handle is a cl_mem.
class Device final : public transport::Device {
 public:
  using MemoryPointer = std::shared_ptr<transport::Memory>;

  Device(const transport::TransportInfo& info, cl_device_id id, std::shared_ptr<void> context);

  /// With unified memory, in pages that the host can use too.
  MemoryPointer allocate(size_t bytes) override;
  MemoryPointer share(const MemoryPointer& from, std::string& whyNot) override;
  std::unique_ptr<transport::Stream> createStream(void* native) override;
  transport::KernelCode compile(const transport::KernelCode& code) override;

 private:
  cl_context context() const { return static_cast<cl_context>(context_.get()); }
  Owned<cl_mem> createBuffer(size_t bytes, void* host) const;
  Owned<cl_command_queue> retain(cl_command_queue queue) const;
  bool usesInPlace(uintptr_t address, size_t bytes);
  std::unique_ptr<transport::Module> load(const transport::KernelCode& code) override;

  cl_device_id id_;
  std::shared_ptr<void> context_;
  size_t sliceAlignment_;
  std::mutex probeMutex_;
  std::map<std::pair<size_t, bool>, bool> probed_;
};

}  // namespace ferrule::opencl
