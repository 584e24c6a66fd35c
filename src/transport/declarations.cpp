/// What plugins and back ends have declared about URIs and schemes.
#include <ferrule/log.hpp>
#include <ferrule/registry.hpp>

#include <algorithm>
#include <tuple>

#include "core/fail.hpp"
#include "core/uri.hpp"
#include "transport/endpoints.hpp"

namespace ferrule {
namespace transport {
namespace {

/// Apart from the table of schemes, because the installed transports declare while that is being made.
struct Declarations {
  detail::ForkSafe<std::mutex> mutex;
  /// By id, kind and URI. "SCHEME://*" sorts before that scheme's numbered devices, which thus override it.
  std::map<std::tuple<std::string, PluginKind, std::string>, PluginSupport> support;
  std::map<std::string, std::string> backends;
  /// For two schemes, each back end that joins them, and whether it needs one physical device.
  std::map<std::pair<std::string, std::string>, std::map<std::string, bool>> interop;
};

Declarations& declarations() {
  static auto& all = *new Declarations;
  return all;
}

std::vector<std::pair<std::string, PluginSupport>> allSupport() {
  std::vector<std::pair<std::string, PluginSupport>> all;
  for (const CreatorHandle& creator : PluginRegistry::global().getAllCreators()) {
    const bool isOperator = creator->kind == CreatorKind::kOperator;
    const std::string file = std::filesystem::path(creator->library).filename();
    const PluginSupport support{qualifiedName(creator->nameSpace, creator->name),
                                isOperator ? PluginKind::Operator : PluginKind::Delegate,
                                "version " + creator->version + (file.empty() ? "" : ", " + file)};
    for (const std::string& uri : creator->uris) {
      all.emplace_back(uri, support);
      if (detail::matchesUri(uri, "cpu://")) all.emplace_back("shm://", support);
    }
  }
  const std::scoped_lock lock(declarations().mutex);
  for (const auto& [key, support] : declarations().support) all.emplace_back(std::get<2>(key), support);
  return all;
}

}  // namespace

void declareSupportForUri(const std::string& pluginId, const std::string& transportUri,
                          const std::string& pluginDescription, bool isZeroCopy, PluginKind kind) {
  if (!getUriScheme(transportUri)) detail::requireEndpoint(transportUri);
  const std::scoped_lock lock(declarations().mutex);
  declarations().support[{pluginId, kind, transportUri}] = {pluginId, kind, pluginDescription, isZeroCopy};
}

std::vector<PluginSupport> getPluginSupportForUri(const std::string& uri) {
  std::vector<PluginSupport> found;
  if (!isValidTransportUri(uri)) return found;
  std::map<std::pair<std::string, PluginKind>, PluginSupport> latest;
  for (const auto& [pattern, support] : allSupport()) {
    if (detail::matchesUri(pattern, uri)) latest[{support.pluginId, support.kind}] = support;
  }
  found.reserve(latest.size());
  for (const auto& [key, support] : latest) found.push_back(support);
  return found;
}

std::vector<std::string> getPluginsSupportingUri(const std::string& uri) {
  std::vector<std::string> ids;
  for (const PluginSupport& support : getPluginSupportForUri(uri)) {
    if (ids.empty() || ids.back() != support.pluginId) ids.push_back(support.pluginId);
  }
  return ids;
}

std::string getPluginDescription(const std::string& pluginId) {
  for (const auto& [pattern, support] : allSupport()) {
    if (support.pluginId == pluginId && !support.description.empty()) return support.description;
  }
  return "";
}

bool isZeroCopySupport(const std::string& uri, const std::string& pluginId) {
  return std::ranges::any_of(getPluginSupportForUri(uri), [&](const PluginSupport& support) {
    return support.pluginId == pluginId && support.isZeroCopy;
  });
}

void declareBackendHandlesScheme(const std::string& backendName, const std::string& scheme) {
  std::unique_lock lock(declarations().mutex);
  const std::string earlier = std::exchange(declarations().backends[scheme], backendName);
  lock.unlock();
  if (!earlier.empty() && earlier != backendName)
    log(LogLevel::kWarning, fmt::format("{} replaces {} as the back end of {}://", backendName, earlier, scheme));
}

std::optional<std::string> getBackendForUri(const std::string& transportUri) {
  const std::string scheme = getUriScheme(transportUri).value_or("");
  detail::findScheme(scheme);  // The installed transports declare theirs when they are loaded.
  const std::scoped_lock lock(declarations().mutex);
  const auto found = declarations().backends.find(scheme);
  return found != declarations().backends.end() ? std::optional(found->second) : std::nullopt;
}

void declareSchemeInterop(const std::string& backendName, const std::string& sourceScheme,
                          const std::string& targetScheme, bool requiresSameDevice) {
  const std::scoped_lock lock(declarations().mutex);
  declarations().interop[std::minmax(sourceScheme, targetScheme)][backendName] = requiresSameDevice;
}

std::vector<std::pair<std::string, std::string>> getInteropPaths(const std::string& sourceUri) {
  std::vector<std::pair<std::string, std::string>> paths;
  const detail::Endpoint* source = detail::findEndpoint(sourceUri);
  if (source == nullptr) return paths;
  for (const TransportInfo& target : getAllTransports()) {
    for (std::string& backend : detail::interopBackends(source->info, target))
      paths.emplace_back(target.uri, std::move(backend));
  }
  return paths;
}

}  // namespace transport

std::vector<std::string> detail::interopBackends(const transport::TransportInfo& a, const transport::TransportInfo& b) {
  std::vector<std::string> backends;
  std::unique_lock lock(transport::declarations().mutex);
  const auto found = transport::declarations().interop.find(std::minmax(a.scheme, b.scheme));
  if (a.uri == b.uri || found == transport::declarations().interop.end()) return backends;
  const std::map<std::string, bool> declared = found->second;
  lock.unlock();
  for (const auto& [backend, requiresSameDevice] : declared) {
    if (!requiresSameDevice || transport::isSamePhysicalDevice(a.uri, b.uri)) backends.push_back(backend);
  }
  return backends;
}

}  // namespace ferrule
