/// Which of an engine's targets runs on this machine, and on which device.
#pragma once

#include <ferrule/device.hpp>

#include <memory>
#include <string>

#include "format/format.hpp"

namespace ferrule::detail {

/// The first device that can run `target`, its own before the others of its scheme; null if this machine has none.
FERRULE_API std::shared_ptr<transport::Device> findDeviceFor(const format::TargetT& target);

struct TargetChoice {
  const format::TargetT* target = nullptr;
  std::shared_ptr<transport::Device> device;
};

/// The device `wanted`, or without one the device of the first target that has one; and the best target for it. Throws
/// an error that says what the file holds and what the machine has.
FERRULE_API TargetChoice chooseTarget(const format::EngineT& description, const std::string& wanted);

/// The lower of each limit, the target's and `others`.
FERRULE_API transport::LaunchLimits tighten(transport::LaunchLimits others, const format::Limits& target);

}  // namespace ferrule::detail
