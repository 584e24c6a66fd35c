#include <ferrule/log.hpp>
#include <ferrule/shared_object.hpp>
#include <ferrule/transport.hpp>

#include <algorithm>
#include <cctype>
#include <map>

#include "core/fail.hpp"
#include "core/files.hpp"

namespace ferrule::transport {
namespace {

using detail::fail;

/// One plugin and what it found. It has its own lock, so that a slow driver holds up no other scheme.
class Scheme {
 public:
  explicit Scheme(std::unique_ptr<TransportPlugin> plugin) : plugin_(std::move(plugin)) {}

  TransportPlugin& plugin() const { return *plugin_; }

  const std::vector<TransportInfo>& devices() {
    std::call_once(discovered_, [this] {
      try {
        devices_ = plugin_->discover();
      } catch (const std::exception& error) {
        absence_ = error.what();
      }
    });
    return devices_;
  }

  /// Why discovery failed, after `devices`.
  const std::string& absence() const { return absence_; }

  Device& open(const TransportInfo& info) {
    const std::scoped_lock lock(mutex_);
    auto& device = open_[info.uri];
    if (!device) device = plugin_->open(info);
    return *device;
  }

 private:
  std::unique_ptr<TransportPlugin> plugin_;
  std::once_flag discovered_;
  std::vector<TransportInfo> devices_;
  std::string absence_;
  std::mutex mutex_;
  std::map<std::string, std::unique_ptr<Device>> open_;
};

struct NativeLocks {
  std::recursive_mutex context;
  std::mutex submission;
};

/// Never destroyed, and nothing leaves it: drivers do not survive being closed at exit.
class Transports {
 public:
  static Transports& instance() {
    static auto& transports = *new Transports;
    return transports;
  }

  void add(std::unique_ptr<TransportPlugin> plugin) {
    const std::string name = plugin->scheme();
    const std::scoped_lock lock(mutex_);
    if (!schemes_.try_emplace(name, std::move(plugin)).second) {
      fail(ErrorCode::kAlreadyExists, "the scheme {:?} has a transport plugin already", name);
    }
  }

  Scheme* find(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    const auto found = schemes_.find(name);
    return found != schemes_.end() ? &found->second : nullptr;
  }

  std::vector<Scheme*> all() {
    const std::scoped_lock lock(mutex_);
    std::vector<Scheme*> schemes;
    schemes.reserve(schemes_.size());
    for (auto& [name, scheme] : schemes_) schemes.push_back(&scheme);
    return schemes;
  }

  NativeLocks& locks(const std::string& uri) {
    const std::scoped_lock lock(mutex_);
    return locks_[uri];
  }

 private:
  Transports() {
    for (const auto& path : detail::installedLibraries("transports")) {
      try {
        const auto entry =
            SharedObject::driver(path).require<decltype(&ferruleTransportPlugin)>("ferruleTransportPlugin");
        add(std::unique_ptr<TransportPlugin>(entry()));
      } catch (const Error& error) {
        log(LogLevel::kWarning, "cannot load transport " + path.string() + ": " + error.what());
      }
    }
  }

  std::mutex mutex_;
  std::map<std::string, Scheme> schemes_;
  std::map<std::string, NativeLocks> locks_;
};

[[noreturn]] void failToFind(const std::string& wanted, const Scheme* scheme) {
  std::string present;
  for (const TransportInfo& info : getAllTransports()) present += (present.empty() ? "" : ", ") + info.uri;
  const std::string reason = scheme != nullptr && !scheme->absence().empty() ? " (" + scheme->absence() + ")" : "";
  fail(ErrorCode::kDevice, "there is no device {}{}; this machine has {}", wanted, reason,
       present.empty() ? "none" : present);
}

}  // namespace

void registerTransportPlugin(std::unique_ptr<TransportPlugin> plugin) {
  if (!plugin) fail(ErrorCode::kInvalidArgument, "a transport plugin is null");
  Transports::instance().add(std::move(plugin));
}

std::vector<std::string> getAvailableSchemes() {
  std::vector<std::string> names;
  for (Scheme* scheme : Transports::instance().all()) {
    if (!scheme->devices().empty()) names.push_back(scheme->plugin().scheme());
  }
  return names;
}

std::vector<TransportInfo> getAllTransports() {
  std::vector<TransportInfo> all;
  for (Scheme* scheme : Transports::instance().all()) std::ranges::copy(scheme->devices(), std::back_inserter(all));
  return all;
}

std::vector<TransportInfo> getTransportsForScheme(const std::string& scheme) {
  Scheme* found = Transports::instance().find(scheme);
  return found != nullptr ? found->devices() : std::vector<TransportInfo>();
}

bool isValidTransportUri(const std::string& transportUri) {
  const auto devices = getTransportsForScheme(getUriScheme(transportUri).value_or(""));
  return std::ranges::find(devices, transportUri, &TransportInfo::uri) != devices.end();
}

std::optional<std::string> getUriScheme(const std::string& transportUri) {
  const size_t end = transportUri.find("://");
  if (end == std::string::npos || std::isalpha(static_cast<unsigned char>(transportUri[0])) == 0) return std::nullopt;
  std::string scheme = transportUri.substr(0, end);
  const auto isAllowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '+' || c == '-' || c == '.'; };
  return std::ranges::all_of(scheme, isAllowed) ? std::optional(scheme) : std::nullopt;
}

std::recursive_mutex& nativeContextMutex(const std::string& transportUri) {
  return Transports::instance().locks(transportUri).context;
}

std::mutex& nativeSubmissionMutex(const std::string& transportUri) {
  return Transports::instance().locks(transportUri).submission;
}

Device& openDevice(const std::string& transportUri) {
  Scheme* scheme = Transports::instance().find(getUriScheme(transportUri).value_or(""));
  if (scheme != nullptr) {
    for (const TransportInfo& info : scheme->devices()) {
      if (info.uri == transportUri) return scheme->open(info);
    }
  }
  failToFind('"' + transportUri + '"', scheme);
}

Device& openDevice(DLDevice device) {
  if (device.device_type == kDLCPU) return hostDevice();
  const Scheme* asked = nullptr;
  for (Scheme* scheme : Transports::instance().all()) {
    if (scheme->plugin().deviceType() != device.device_type) continue;
    asked = scheme;
    for (const TransportInfo& info : scheme->devices()) {
      if (isSameDevice(info.device, device)) return scheme->open(info);
    }
  }
  failToFind("of DLPack type " + std::to_string(device.device_type) + ", number " + std::to_string(device.device_id),
             asked);
}

Device& hostDevice() {
  static Device& host = openDevice("cpu://");
  return host;
}

KernelCode compileAhead(KernelCode code) {
  for (Scheme* scheme : Transports::instance().all()) code = scheme->plugin().compileAhead(code);
  return code;
}

}  // namespace ferrule::transport
