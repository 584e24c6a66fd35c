#include "definition/machine.hpp"

#include <algorithm>

#include "core/processor.hpp"
#include "transport/endpoints.hpp"

namespace ferrule::detail {

Machine Machine::of(const transport::TransportInfo& device) {
  return {device.uri, device.architecture, hostFeatures()};
}

Machine::Machine(std::string deviceUri, std::string deviceArchitecture, std::vector<std::string> processorFeatures)
    : uri(std::move(deviceUri)),
      scheme(transport::getUriScheme(uri).value_or("")),
      architecture(std::move(deviceArchitecture)),
      features(std::move(processorFeatures)),
      plugin(&transport::getTransportPlugin(scheme)) {}

bool Machine::meets(const std::string& need) const {
  return std::ranges::count(features, need) != 0 || plugin->runs(architecture, need);
}

}  // namespace ferrule::detail
