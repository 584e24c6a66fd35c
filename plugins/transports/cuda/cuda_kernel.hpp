#pragma once

#include <ferrule/device.hpp>

#include <span>
#include <string>

#include "cuda_api.hpp"
#include "nvrtc.hpp"

namespace ferrule::cuda {

/// The compiler whose cubins the installed driver loads, or null.
const Nvrtc* driversCompiler();

/// The driver's major CUDA version.
int driverMajor();

class Kernel final : public transport::Kernel {
 public:
  Kernel(CUcontext context, CUfunction function, const transport::LaunchLimits& limits);

  transport::LaunchLimits limits() const override { return limits_; }
  void checkArgs(std::span<const transport::KernelArg> args) const override;

  /// The function, made ready for a launch with so much shared memory. The context must be current.
  CUfunction function(uint32_t sharedMem);

 private:
  CUcontext context_;
  CUfunction function_;
  transport::LaunchLimits limits_;
  uint32_t sharedMemAllowed_ = 0;
};

class Module final : public transport::Module {
 public:
  /// Tries the cubin, then the PTX, which an older driver refuses, then the source.
  Module(const transport::KernelCode& code, std::shared_ptr<CUctx_st> context, const transport::TransportInfo& info);

  std::unique_ptr<transport::Kernel> kernel(const std::string& name) const override;

 private:
  std::shared_ptr<CUctx_st> context_;
  CUmodule module_ = nullptr;
  std::shared_ptr<void> owned_;
  transport::LaunchLimits limits_;
};

}  // namespace ferrule::cuda
