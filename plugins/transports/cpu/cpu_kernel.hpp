#pragma once

#include <ferrule/cpu_launch.h>

#include <ferrule/device.hpp>
#include <ferrule/shared_object.hpp>

#include <memory>
#include <optional>
#include <string>

namespace ferrule::cpu {

inline constexpr transport::LaunchLimits kLimits{{INT32_MAX, INT32_MAX, INT32_MAX}, {1024, 1024, 1024}, 1024, 1 << 20};

/// Portable kernels that were compiled for the CPU, found through their function registry.
class Module final : public transport::Module {
 public:
  /// Takes the binary, which is a shared library, if there is one; and otherwise the plugin's own functions.
  explicit Module(const transport::KernelCode& code);

  std::unique_ptr<transport::Kernel> kernel(const std::string& name) const override;

 private:
  std::optional<SharedObject> library_;
  const TVMFuncRegistry* functions_;
};

}  // namespace ferrule::cpu
