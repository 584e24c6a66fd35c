#pragma once

#include <ferrule/abi.h>

#include <ferrule/transport.hpp>

#include <string>
#include <vector>

namespace ferrule::detail {

/// What decides which code can run somewhere: on a device of this machine's, or on one that a target describes.
struct FERRULE_API Machine {
  static Machine of(const transport::TransportInfo& device);

  /// `deviceUri` is "SCHEME://*" for a device that is only described. Throws for a scheme without a transport.
  Machine(std::string deviceUri, std::string deviceArchitecture, std::vector<std::string> processorFeatures);

  bool isCpu() const { return scheme == "cpu"; }
  /// Whether it has a feature of the processor, such as "avx2", or runs what is built for an architecture, as "sm_80".
  bool meets(const std::string& need) const;
  bool accepts(const FerruleModule& module) const { return plugin->accepts(module, architecture); }

  std::string uri;
  std::string scheme;
  std::string architecture;
  std::vector<std::string> features;
  bool isFreestanding = false;  ///< Whether it has no plugin libraries, and so no native tactics.
  transport::TransportPlugin* plugin;
};

}  // namespace ferrule::detail
