/// The process's table of transport plugins, and of what each has found. Nothing ever leaves it.
#pragma once

#include <ferrule/transport.hpp>

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "core/fork.hpp"

namespace ferrule::detail {

void requireNoForkSince(uint32_t earlier, const transport::TransportInfo& info);

/// One URI.
struct Endpoint {
  Endpoint(transport::TransportPlugin& owner, transport::TransportInfo found) : plugin(owner), info(std::move(found)) {}

  transport::TransportPlugin& plugin;
  const transport::TransportInfo info;
  const uint32_t forks = forkCount();

  std::mutex submissionMutex;
  std::recursive_mutex contextMutex;
  std::map<transport::NativeHandleType, std::shared_ptr<void>> handles;  ///< Guarded by `contextMutex`.
  /// Changed under both, so that finding an open device waits for nobody's use of the context.
  ForkSafe<std::mutex> deviceMutex;
  std::shared_ptr<transport::Device> device;
};

/// One plugin. It discovers on its own, so that a slow driver holds up no other scheme.
class Scheme {
 public:
  explicit Scheme(std::unique_ptr<transport::TransportPlugin> plugin) : plugin_(std::move(plugin)) {}

  transport::TransportPlugin& plugin() const { return *plugin_; }
  std::deque<Endpoint>& endpoints();
  /// Why there are none, after `endpoints`.
  const std::string& absence() const { return absence_; }

 private:
  std::unique_ptr<transport::TransportPlugin> plugin_;
  std::mutex discovery_;  ///< Not `ForkSafe`: a driver may fork while it starts.
  std::atomic<bool> isDiscovered_ = false;
  std::deque<Endpoint> endpoints_;
  std::string absence_;
};

/// These load the installed transports' libraries, and open no driver.
std::vector<Scheme*> allSchemes();
Scheme* findScheme(const std::string& name);

Endpoint* findEndpoint(const std::string& uri);
Endpoint& requireEndpoint(const std::string& uri);
[[noreturn]] void failToFindDevice(const std::string& wanted, const std::string& reason);

/// The names of the back ends that link two devices.
std::vector<std::string> interopBackends(const transport::TransportInfo& a, const transport::TransportInfo& b);

inline bool hasInterop(const transport::TransportInfo& a, const transport::TransportInfo& b) {
  return !interopBackends(a, b).empty();
}

/// For a message about a scheme that has no transport, or with "" about a kind of device that none serves.
FERRULE_API std::string whyNoTransport(const std::string& scheme);

}  // namespace ferrule::detail
