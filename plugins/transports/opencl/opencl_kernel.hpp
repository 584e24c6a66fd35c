#pragma once

#include <ferrule/device.hpp>

#include <span>
#include <string>

#include "opencl_api.hpp"

namespace ferrule::opencl {

class Kernel final : public transport::Kernel {
 public:
  Kernel(cl_program program, const std::string& name, cl_device_id device, const transport::LaunchLimits& limits);

  transport::LaunchLimits limits() const override { return limits_; }
  void checkArgs(std::span<const transport::KernelArg> args) const override;

  /// Sets the arguments, and gives the kernel to enqueue.
  cl_kernel bind(std::span<const transport::KernelArg> args, uint32_t sharedMem);

 private:
  Owned<cl_kernel> kernel_;
  cl_uint paramCount_;
  transport::LaunchLimits limits_;
};

class Module final : public transport::Module {
 public:
  /// Takes the binary where it is for this device and the driver accepts it, and otherwise compiles the source.
  Module(const transport::KernelCode& code, cl_context context, cl_device_id device,
         const transport::TransportInfo& info);

  std::unique_ptr<transport::Kernel> kernel(const std::string& name) const override;
  std::string binary() const;

 private:
  Owned<cl_program> program_;
  cl_device_id device_;
  transport::LaunchLimits limits_;
};

}  // namespace ferrule::opencl
