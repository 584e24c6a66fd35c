#include "registry/resources.hpp"

#include <ferrule/interrupt.hpp>
#include <ferrule/log.hpp>
#include <ferrule/registry.hpp>
#include <ferrule/status.hpp>

#include <map>

#include "core/fail.hpp"
#include "core/fork.hpp"
#include "registry/creator.hpp"

namespace ferrule {
namespace detail {
namespace {

struct SharedResource {
  FerruleResource* clone = nullptr;
  size_t users = 0;
  std::optional<SharedObject> code;
};

struct ResourceTable {
  /// Recursive, because one resource's `clone` or `release` may use another. It guards each HostServices' keys too.
  ForkSafe<std::recursive_mutex> mutex;
  std::map<std::string, SharedResource, std::less<>> byKey;
};

ResourceTable& resourceTable() {
  static auto& table = *new ResourceTable;
  return table;
}

/// A plugin has no error recorder, so what it does wrong is logged.
template <class Body>
void logFailure(const Body& body) noexcept {
  if (const FerruleStatus status = catchStatus(body)) log(LogLevel::kError, status);
}

}  // namespace

FerruleResource* acquireResource(const char* key, const FerruleResource* resource,
                                 const std::optional<SharedObject>& code) {
  const std::string name(checkedName(key, "a resource's key"));
  if (resource == nullptr || resource->clone == nullptr) {
    fail(ErrorCode::kInvalidArgument, "cannot acquire resource {:?}: the resource is null", name);
  }
  auto& [mutex, byKey] = resourceTable();
  const std::scoped_lock lock(mutex);
  const auto [entry, isNew] = byKey.try_emplace(name);
  SharedResource& shared = entry->second;
  if (isNew) shared = {resource->clone(resource), 0, code};
  if (shared.clone == nullptr) {
    if (isNew) byKey.erase(entry);
    fail(ErrorCode::kPlugin, "cannot acquire resource {:?}: cloning it failed", name);
  }
  ++shared.users;
  return shared.clone;
}

int32_t releaseResource(const char* key) {
  const std::string_view name = checkedName(key, "a resource's key");
  auto& [mutex, byKey] = resourceTable();
  const std::scoped_lock lock(mutex);
  const auto entry = byKey.find(name);
  if (entry == byKey.end() || entry->second.users == 0) {
    fail(ErrorCode::kNotFound, "cannot release resource {:?}: it is not acquired", name);
  }
  if (--entry->second.users > 0) return 0;
  const SharedResource last = std::move(byKey.extract(entry).mapped());
  return last.clone->release != nullptr ? last.clone->release(last.clone) : 0;
}

HostServices::HostServices(const SharedObject* code) : FerruleHost{FERRULE_ABI_VERSION, nullptr, nullptr, nullptr} {
  if (code != nullptr) code_ = *code;
  log = [](const FerruleHost* /*host*/, int32_t level, const char* message) {
    if (message != nullptr) ferrule::log(static_cast<LogLevel>(level), message);
  };
  acquireResource = [](const FerruleHost* host, const char* key, const FerruleResource* resource) {
    FerruleResource* clone = nullptr;
    logFailure([&] { clone = static_cast<const HostServices*>(host)->acquire(key, resource); });
    return clone;
  };
  releaseResource = [](const FerruleHost* host, const char* key) {
    int32_t result = -1;
    logFailure([&] { result = static_cast<const HostServices*>(host)->release(key); });
    return result;
  };
  onInterrupt = [](const FerruleHost* /*host*/, void (*stop)(void*), void* user) -> int32_t {
    return Interrupter::watch(stop, user) ? 1 : 0;
  };
}

HostServices::~HostServices() {
  while (!held_.empty()) logFailure([&] { detail::releaseResource(held_.extract(held_.begin()).value().c_str()); });
}

FerruleResource* HostServices::acquire(const char* key, const FerruleResource* resource) const {
  const std::scoped_lock lock(resourceTable().mutex);
  // The note comes first, so that a failed allocation leaves nothing acquired.
  auto note = decltype(held_){std::string(checkedName(key, "a resource's key"))};
  FerruleResource* clone = detail::acquireResource(key, resource, code_);
  held_.merge(note);
  return clone;
}

int32_t HostServices::release(const char* key) const {
  const std::string name(checkedName(key, "a resource's key"));
  const std::scoped_lock lock(resourceTable().mutex);
  if (held_.extract(name).empty())
    fail(ErrorCode::kNotFound, "a plugin released resource {:?} without holding it", name);
  return detail::releaseResource(key);
}

}  // namespace detail

PluginResource::PluginResource() : FerruleResource{} {
  FerruleResource::clone = [](const FerruleResource* self) {
    FerruleResource* copy = nullptr;
    detail::logFailure([&] { copy = static_cast<const PluginResource*>(self)->clone(); });
    return copy;
  };
  FerruleResource::release = [](FerruleResource* self) {
    const std::unique_ptr<PluginResource> owned(static_cast<PluginResource*>(self));
    int32_t result = -1;
    detail::logFailure([&] { result = owned->release(); });
    return result;
  };
}

}  // namespace ferrule
