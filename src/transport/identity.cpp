#include <algorithm>

#include "transport/endpoints.hpp"

namespace ferrule::transport {
namespace {

using detail::Endpoint;

/// Absent unless both have the identifier.
template <class Identifier>
std::optional<bool> compare(const Identifier& a, const Identifier& b) {
  return a == Identifier() || b == Identifier() ? std::nullopt : std::optional(a == b);
}

/// Two cards of one model have the same ids. Any scheme that lists both shows that there are two.
bool isOnlyOneOfItsModel(const DeviceIdentity& identity) {
  const auto isOfModel = [&](const Endpoint& each) {
    return each.info.identity.vendorId == identity.vendorId && each.info.identity.deviceId == identity.deviceId;
  };
  return std::ranges::all_of(detail::allSchemes(), [&](detail::Scheme* scheme) {
    return std::ranges::count_if(scheme->endpoints(), isOfModel) <= 1;
  });
}

}  // namespace

bool isSamePhysicalDevice(const std::string& uri1, const std::string& uri2) {
  const Endpoint* first = detail::findEndpoint(uri1);
  const Endpoint* second = detail::findEndpoint(uri2);
  if (first == nullptr || second == nullptr) return false;
  if (first == second) return true;
  const DeviceIdentity& a = first->info.identity;
  const DeviceIdentity& b = second->info.identity;
  for (const auto verdict : {compare(a.uuid, b.uuid), compare(a.pciAddress, b.pciAddress), compare(a.luid, b.luid)}) {
    if (verdict) return *verdict;
  }
  return compare(a.vendorId, b.vendorId) == true && compare(a.deviceId, b.deviceId) == true && isOnlyOneOfItsModel(a);
}

std::vector<std::string> getTransportUrisForDevice(const std::string& anyUri) {
  std::vector<std::string> uris;
  if (!isValidTransportUri(anyUri)) return uris;
  for (const TransportInfo& info : getAllTransports()) {
    if (isSamePhysicalDevice(anyUri, info.uri)) uris.push_back(info.uri);
  }
  return uris;
}

std::optional<std::string> identifyDevice(void* handle, NativeHandleType type) {
  for (detail::Scheme* scheme : detail::allSchemes()) {
    if (!scheme->plugin().identifies(type) || scheme->endpoints().empty()) continue;
    if (const auto index = scheme->plugin().identify(handle, type)) return scheme->endpoints().at(*index).info.uri;
  }
  return std::nullopt;
}

}  // namespace ferrule::transport
