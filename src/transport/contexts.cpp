/// Native contexts, and the devices that are opened in them.
#include <utility>

#include "core/fail.hpp"
#include "transport/endpoints.hpp"

namespace ferrule::transport {
namespace {

using detail::Endpoint;
using detail::fail;
using detail::requireEndpoint;

std::shared_ptr<void> handleOf(Endpoint& endpoint, NativeHandleType type) {
  detail::requireNoForkSince(endpoint.forks, endpoint.info);
  const std::scoped_lock lock(endpoint.contextMutex);
  if (const auto found = endpoint.handles.find(type); found != endpoint.handles.end()) return found->second;
  std::shared_ptr<void> made = endpoint.plugin.createNativeHandle(endpoint.info, type);
  // CUDA's device 0 is a null pointer, so the test is for an owner.
  if (made.use_count() == 0)
    fail(ErrorCode::kInvalidArgument, "{} has no native handle of that type", endpoint.info.uri);
  return endpoint.handles[type] = std::move(made);
}

/// Gives the earlier one, to be released outside the lock.
std::shared_ptr<Device> replaceDevice(Endpoint& endpoint, std::shared_ptr<Device> device) {
  const std::scoped_lock lock(endpoint.deviceMutex);
  return std::exchange(endpoint.device, std::move(device));
}

std::shared_ptr<Device> open(Endpoint& endpoint) {
  detail::requireNoForkSince(endpoint.forks, endpoint.info);
  {
    const std::scoped_lock lock(endpoint.deviceMutex);
    if (endpoint.device) return endpoint.device;
  }
  const std::scoped_lock lock(endpoint.contextMutex);
  if (!endpoint.device) {
    const auto type = endpoint.plugin.contextType();
    replaceDevice(endpoint, endpoint.plugin.open(endpoint.info, type ? handleOf(endpoint, *type) : nullptr));
  }
  return endpoint.device;
}

}  // namespace

std::shared_ptr<void> createNativeContext(const std::string& transportUri, NativeHandleType type) {
  return handleOf(requireEndpoint(transportUri), type);
}

void setNativeContext(const std::string& transportUri, NativeHandleType type, std::shared_ptr<void> handle) {
  Endpoint& endpoint = requireEndpoint(transportUri);
  const std::scoped_lock lock(endpoint.contextMutex);
  if (type == endpoint.plugin.contextType()) {
    if (!handle) fail(ErrorCode::kInvalidArgument, "the context for {} is null", transportUri);
    replaceDevice(endpoint, endpoint.plugin.open(endpoint.info, handle));
  } else if (type != NativeHandleType::Other && identifyDevice(handle.get(), type) != transportUri) {
    fail(ErrorCode::kInvalidArgument, "the handle is not one of {}", transportUri);
  }
  endpoint.handles[type] = std::move(handle);
}

void clearNativeContext(const std::string& transportUri, NativeHandleType type) {
  Endpoint& endpoint = requireEndpoint(transportUri);
  const std::scoped_lock lock(endpoint.contextMutex);
  if (type == endpoint.plugin.contextType()) replaceDevice(endpoint, nullptr);
  endpoint.handles.erase(type);
}

std::recursive_mutex& nativeContextMutex(const std::string& transportUri) {
  return requireEndpoint(transportUri).contextMutex;
}

std::mutex& nativeSubmissionMutex(const std::string& transportUri) {
  return requireEndpoint(transportUri).submissionMutex;
}

std::shared_ptr<Device> openDevice(const std::string& transportUri) {
  return open(requireEndpoint(transportUri));
}

std::shared_ptr<Device> openDevice(DLDevice device) {
  if (device.device_type == kDLCPU) return hostDevice().shared_from_this();
  const detail::Scheme* asked = nullptr;
  for (detail::Scheme* scheme : detail::allSchemes()) {
    if (scheme->plugin().deviceType() != device.device_type) continue;
    asked = scheme;
    for (Endpoint& endpoint : scheme->endpoints()) {
      if (isSameDevice(endpoint.info.device, device)) return open(endpoint);
    }
  }
  detail::failToFindDevice(
      "of DLPack type " + std::to_string(device.device_type) + ", number " + std::to_string(device.device_id),
      asked != nullptr ? asked->absence() : detail::whyNoTransport(""));
}

std::shared_ptr<Device> openTarget(const std::string& uri) {
  const auto device = openDevice(uri == "host" ? "cpu://" : uri);
  return device->isHost() ? hostDevice().shared_from_this() : device;
}

Device& hostDevice() {
  static Device& host = *openDevice("cpu://");
  return host;
}

}  // namespace ferrule::transport
