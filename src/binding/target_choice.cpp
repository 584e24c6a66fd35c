#include "binding/target_choice.hpp"

#include <fmt/ranges.h>
#include <ferrule/transport.hpp>

#include <algorithm>
#include <tuple>

#include "core/fail.hpp"
#include "core/processor.hpp"
#include "core/words.hpp"
#include "definition/machine.hpp"
#include "transport/endpoints.hpp"

namespace ferrule::detail {
namespace {

using transport::TransportInfo;

std::string schemeOf(const format::TargetT& target) {
  return transport::getUriScheme(target.device).value_or("");
}

/// What the target needs and the device lacks.
std::vector<std::string> shortfall(const format::TargetT& target, const TransportInfo& device) {
  if (!target.processor.empty() && target.processor != hostInstructionSet()) return {target.processor};
  std::vector<std::string> lacking = target.needs;
  std::erase_if(lacking, [machine = Machine::of(device)](const std::string& need) { return machine.meets(need); });
  return lacking;
}

bool fits(const format::TargetT& target, const TransportInfo& device) {
  return schemeOf(target) == device.scheme && shortfall(target, device).empty();
}

/// A target for this very kind of device is best. Next is the one that could stand in for the most others, which is the
/// newest architecture or the widest instruction set.
const format::TargetT* bestFor(const format::EngineT& description, const TransportInfo& device) {
  std::vector<const format::TargetT*> fitting;
  for (const auto& target : description.targets) {
    if (fits(*target, device)) fitting.push_back(target.get());
  }
  if (fitting.size() <= 1) return fitting.empty() ? nullptr : fitting[0];
  const auto rankOf = [&](const format::TargetT* target) {
    const Machine described(target->device, target->architecture, target->needs);
    const auto covers = [&](const format::TargetT* other) {
      return std::ranges::all_of(other->needs, [&](const std::string& need) { return described.meets(need); });
    };
    const auto& limits = target->limits;
    return std::tuple(!target->freestanding,
                      !device.architecture.empty() && target->architecture == device.architecture,
                      !target->model.empty() && device.name.find(target->model) != std::string::npos,
                      std::ranges::count_if(fitting, covers), target->device == device.uri,
                      limits.threads() <= device.limits.threadsPerBlock && limits.shared() <= device.limits.sharedMem);
  };
  return *std::ranges::max_element(fitting, {}, rankOf);
}

[[noreturn]] void failToChoose(const format::EngineT& description, const std::string& wanted) {
  std::string held;
  for (const auto& target : description.targets) {
    const std::string scheme = schemeOf(*target);
    const auto devices = transport::getTransportsForScheme(scheme);
    held += fmt::format("\n  the file holds {}", target->name);
    if (devices.empty()) {
      const auto reasons = transport::getAbsentSchemes();
      held += fmt::format(", and there is no {} device ({})", scheme,
                          reasons.contains(scheme) ? reasons.at(scheme) : whyNoTransport(scheme));
    } else if (const auto lacking = shortfall(*target, devices[0]); !lacking.empty()) {
      held += fmt::format(", which needs {}", fmt::join(lacking, ", "));
    }
  }
  std::vector<std::string> present;
  for (const TransportInfo& device : transport::getAllTransports()) {
    const std::string kind = device.scheme == "cpu" ? std::string(hostInstructionSet()) : device.architecture;
    present.push_back(kind.empty() ? device.uri : fmt::format("{} ({})", device.uri, kind));
  }
  fail(ErrorCode::kDevice, "none of its targets runs on {}{}\n  this machine has {}",
       wanted.empty() ? "this machine" : wanted, held, listed(present));
}

}  // namespace

std::shared_ptr<transport::Device> findDeviceFor(const format::TargetT& target) {
  auto devices = transport::getTransportsForScheme(schemeOf(target));
  std::erase_if(devices, [&](const TransportInfo& device) { return !fits(target, device); });
  const auto closeness = [&](const TransportInfo& device) {
    return std::tuple(device.uri == target.device, device.architecture == target.architecture,
                      device.name.find(target.model) != std::string::npos);
  };
  return devices.empty() ? nullptr : transport::openTarget(std::ranges::max_element(devices, {}, closeness)->uri);
}

TargetChoice chooseTarget(const format::EngineT& description, const std::string& wanted) {
  auto device = wanted.empty() ? nullptr : transport::openTarget(wanted);
  for (auto target = description.targets.begin(); !device && target != description.targets.end(); ++target) {
    device = findDeviceFor(**target);
  }
  const format::TargetT* best = device ? bestFor(description, device->info()) : nullptr;
  if (best == nullptr) failToChoose(description, wanted);
  return {best, device};
}

transport::LaunchLimits tighten(transport::LaunchLimits others, const format::Limits& target) {
  others.threadsPerBlock = std::min(others.threadsPerBlock, target.threads());
  others.sharedMem = std::min(others.sharedMem, target.shared());
  for (int64_t& extent : others.block) extent = std::min(extent, target.threads());
  return others;
}

}  // namespace ferrule::detail
