#include <ferrule/log.hpp>
#include <ferrule/shared_object.hpp>
#include <ferrule/status.hpp>

#include <algorithm>
#include <cctype>

#include "core/fail.hpp"
#include "core/files.hpp"
#include "core/words.hpp"
#include "transport/endpoints.hpp"

namespace ferrule {
namespace detail {
namespace {

using transport::TransportPlugin;

std::unique_ptr<TransportPlugin> openPlugin(const std::filesystem::path& path) try {
  const SharedObject checked = SharedObject::fromFile(path);
  if (checked.find("ferruleTransportPlugin") == nullptr)
    fail(ErrorCode::kPlugin, "it does not export ferruleTransportPlugin");
  const SharedObject kept = SharedObject::driver(std::filesystem::absolute(path));
  return std::unique_ptr<TransportPlugin>(kept.require<decltype(&ferruleTransportPlugin)>("ferruleTransportPlugin")());
} catch (...) {
  rethrowWith(ErrorCode::kPlugin, "cannot load transport " + path.string());
}

/// Never destroyed: drivers do not survive being closed at exit.
struct SchemeTable {
  static SchemeTable& instance() {
    static auto& table = *new SchemeTable;
    return table;
  }

  SchemeTable() {
    for (const auto& path : installedLibraries("transports")) {
      try {
        add(openPlugin(path));
      } catch (const Error& error) {
        log(LogLevel::kWarning, error.what());
      }
    }
  }

  void add(std::unique_ptr<TransportPlugin> plugin) {
    const std::string name = plugin ? plugin->scheme() : "";
    if (!transport::getUriScheme(name + "://"))
      fail(ErrorCode::kInvalidArgument, "a transport plugin is null or has no valid scheme");
    std::unique_lock lock(mutex);
    const auto [entry, isNew] = schemes.try_emplace(name, std::move(plugin));
    lock.unlock();
    if (!isNew) fail(ErrorCode::kAlreadyExists, "the scheme {:?} has a transport plugin already", name);
    entry->second.plugin().declare();
  }

  ForkSafe<std::mutex> mutex;
  std::map<std::string, Scheme> schemes;
};

}  // namespace

void requireNoForkSince(uint32_t earlier, const transport::TransportInfo& info) {
  if (earlier == forkCount() || info.device.device_type == kDLCPU) return;
  fail(ErrorCode::kDevice,
       "{} cannot be used after fork, since the parent had opened its driver; start this process "
       "anew (multiprocessing's \"spawn\"), or fork before any device is listed",
       info.uri);
}

std::deque<Endpoint>& Scheme::endpoints() {
  // Not std::call_once, which on some systems hangs after its function has thrown.
  if (isDiscovered_) return endpoints_;
  const std::scoped_lock lock(discovery_);
  if (isDiscovered_) return endpoints_;
  endpoints_.clear();
  try {
    for (transport::TransportInfo& info : plugin_->discover()) endpoints_.emplace_back(*plugin_, std::move(info));
    if (endpoints_.empty()) absence_ = "its driver offers no device";
  } catch (const std::bad_alloc&) {
    throw;  // That says nothing of the driver, so the next call asks again.
  } catch (...) {
    absence_ = catchStatus([] { throw; });
  }
  isDiscovered_ = true;
  return endpoints_;
}

std::vector<Scheme*> allSchemes() {
  SchemeTable& table = SchemeTable::instance();
  const std::scoped_lock lock(table.mutex);
  std::vector<Scheme*> schemes;
  schemes.reserve(table.schemes.size());
  for (auto& [name, scheme] : table.schemes) schemes.push_back(&scheme);
  return schemes;
}

Scheme* findScheme(const std::string& name) {
  SchemeTable& table = SchemeTable::instance();
  const std::scoped_lock lock(table.mutex);
  const auto found = table.schemes.find(name);
  return found != table.schemes.end() ? &found->second : nullptr;
}

Endpoint* findEndpoint(const std::string& uri) {
  Scheme* scheme = findScheme(transport::getUriScheme(uri).value_or(""));
  if (scheme == nullptr) return nullptr;
  const auto found =
      std::ranges::find_if(scheme->endpoints(), [&](const Endpoint& each) { return each.info.uri == uri; });
  return found != scheme->endpoints().end() ? &*found : nullptr;
}

Endpoint& requireEndpoint(const std::string& uri) {
  if (Endpoint* endpoint = findEndpoint(uri)) return *endpoint;
  const std::optional<std::string> name = transport::getUriScheme(uri);
  const Scheme* scheme = findScheme(name.value_or(""));
  failToFindDevice('"' + uri + '"', scheme != nullptr ? scheme->absence() : name ? whyNoTransport(*name) : "");
}

std::string whyNoTransport(const std::string& scheme) {
  const std::string which = scheme.empty() ? "it" : fmt::format("the scheme {:?}", scheme);
  return fmt::format("there is no transport for {} in {}", which, (libraryFolder() / "ferrule/transports").string());
}

void failToFindDevice(const std::string& wanted, const std::string& reason) {
  std::vector<std::string> present;
  for (const auto& info : transport::getAllTransports()) present.push_back(info.uri);
  fail(ErrorCode::kDevice, "there is no device {}{}; this machine has {}", wanted,
       reason.empty() ? "" : " (" + reason + ")", listed(present));
}

}  // namespace detail

namespace transport {

using detail::allSchemes;
using detail::Endpoint;
using detail::Scheme;

void registerTransportPlugin(std::unique_ptr<TransportPlugin> plugin) {
  detail::SchemeTable::instance().add(std::move(plugin));
}

void loadTransportPlugin(const std::filesystem::path& library) {
  registerTransportPlugin(detail::openPlugin(library));
}

std::vector<std::string> getAvailableSchemes() {
  std::vector<std::string> names;
  for (Scheme* scheme : allSchemes()) {
    if (!scheme->endpoints().empty()) names.push_back(scheme->plugin().scheme());
  }
  return names;
}

std::map<std::string, std::string> getAbsentSchemes() {
  std::map<std::string, std::string> reasons;
  for (Scheme* scheme : allSchemes()) {
    if (scheme->endpoints().empty()) reasons[scheme->plugin().scheme()] = scheme->absence();
  }
  return reasons;
}

std::vector<TransportInfo> getAllTransports() {
  std::vector<TransportInfo> all;
  for (Scheme* scheme : allSchemes())
    std::ranges::transform(scheme->endpoints(), std::back_inserter(all), &Endpoint::info);
  return all;
}

std::vector<TransportInfo> getTransportsForScheme(const std::string& scheme, const std::string& targetInteropScheme) {
  std::vector<TransportInfo> found;
  Scheme* source = detail::findScheme(scheme);
  if (source == nullptr) return found;
  const auto targets = targetInteropScheme.empty() ? found : getTransportsForScheme(targetInteropScheme);
  for (const Endpoint& each : source->endpoints()) {
    const auto isLinked = [&](const TransportInfo& target) { return detail::hasInterop(each.info, target); };
    if (targetInteropScheme.empty() || std::ranges::any_of(targets, isLinked)) found.push_back(each.info);
  }
  return found;
}

bool isValidTransportUri(const std::string& transportUri) {
  return detail::findEndpoint(transportUri) != nullptr;
}

std::optional<std::string> getUriScheme(const std::string& transportUri) {
  const size_t end = transportUri.find("://");
  if (end == std::string::npos || std::isalpha(static_cast<unsigned char>(transportUri[0])) == 0) return std::nullopt;
  std::string scheme = transportUri.substr(0, end);
  const auto isAllowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '+' || c == '-' || c == '.'; };
  return std::ranges::all_of(scheme, isAllowed) ? std::optional(scheme) : std::nullopt;
}

TransportPlugin& getTransportPlugin(const std::string& scheme) {
  const Scheme* found = detail::findScheme(scheme);
  if (found == nullptr) detail::fail(ErrorCode::kDevice, "{}", detail::whyNoTransport(scheme));
  return found->plugin();
}

}  // namespace transport
}  // namespace ferrule
