#pragma once

#include <ferrule/device.hpp>
#include <ferrule/target.hpp>

#include <memory>
#include <optional>
#include <string>

#include "codegen/toolchain.hpp"
#include "definition/machine.hpp"
#include "format/format.hpp"

namespace ferrule::detail {

/// One side of a target, its CPU or its device: what is eligible there, and how its kernels are compiled.
class Side {
 public:
  /// Without a target, it is any CPU.
  Side(const std::optional<Target>& target, bool isFreestanding);

  const std::string& name() const { return name_; }
  const Machine& machine() const { return machine_; }
  const transport::LaunchLimits& limits() const { return limits_; }
  /// A device of this machine's that is like it, so that tactics can be timed; or null.
  transport::Device* device() const { return device_.get(); }

  /// Gives `code` in the forms for this side. Where their compiler is absent, it warns and gives the rest. With
  /// `hasNoLibrary`, no plugin will bring its code for the CPU, so even an engine for any CPU gets this machine's.
  transport::KernelCode compile(transport::KernelCode code, bool hasNoLibrary);

  /// Adds what a machine needs to be this side.
  void describe(format::TargetT& stored) const;

 private:
  void setUpProcessor(const Target& target);
  void findToolchain(const ProcessorTarget& processor);
  void findDevice(const Target& target);

  std::string name_;
  Machine machine_;
  transport::LaunchLimits limits_;
  bool isDetected_ = false;
  std::shared_ptr<transport::Device> device_;
  std::string instructionSet_;
  std::optional<Toolchain> toolchain_;
  std::string absentCompiler_;  ///< A warning that is still to be given.
};

/// A target as the builder uses it.
class BuildTarget {
 public:
  explicit BuildTarget(const Target& target);

  bool isFreestanding() const { return host_.machine().isFreestanding; }
  bool hasDevice() const { return device_.has_value(); }
  /// The device, or for a CPU target the CPU.
  Side& main() { return side(hasDevice()); }
  Side& side(bool onDevice) { return onDevice ? *device_ : host_; }

  /// Without steps and modules.
  std::unique_ptr<format::TargetT> describe();

 private:
  Target target_;
  Side host_;
  std::optional<Side> device_;
};

}  // namespace ferrule::detail
