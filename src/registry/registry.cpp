#include <fmt/format.h>
#include <strings.h>
#include <ferrule/log.hpp>
#include <ferrule/registry.hpp>

#include <algorithm>
#include <map>
#include <mutex>

#include "core/fail.hpp"
#include "core/files.hpp"
#include "core/fork.hpp"
#include "registry/creator.hpp"
#include "registry/creator_table.hpp"
#include "registry/resources.hpp"

namespace ferrule {

using detail::fail;
using detail::isOfKind;

struct PluginRegistry::State {
  /// Adds all of `creators` or none.
  void add(std::vector<CreatorHandle> creators) {
    std::ranges::sort(creators, {}, detail::sortKey);
    if (const auto twice = std::ranges::adjacent_find(creators, {}, detail::sortKey); twice != creators.end()) {
      fail(ErrorCode::kAlreadyExists, "it has {} twice", detail::describe(**twice));
    }
    const std::scoped_lock lock(mutex);
    for (const CreatorHandle& creator : creators) {
      if (const CreatorHandle earlier = table.find(detail::CreatorKey(*creator))) {
        fail(ErrorCode::kAlreadyExists, "{} is registered already", detail::describe(*earlier));
      }
    }
    table.insert(creators);
  }

  template <class Open>
  PluginLibraryHandle addLibrary(const std::string& name, const Open& open) try {
    std::vector<CreatorHandle> creators;
    // Handles are counted, not addresses, so that a stale one never names a later library.
    static std::atomic<uintptr_t> handles = 0;
    auto* handle = reinterpret_cast<PluginLibraryHandle>(++handles);  // NOLINT(performance-no-int-to-ptr)
    Libraries added{{handle, detail::openLibrary(open(), name, creators)}};
    add(creators);
    const std::scoped_lock lock(mutex);
    libraries.merge(added);
    return handle;
  } catch (...) {
    detail::rethrowWith(ErrorCode::kPlugin, "cannot load plugin library " + name);
  }

  CreatorHandle find(const detail::CreatorKey& key, CreatorKind kind) const noexcept {
    for (const State* state = this;; state = state->parent->state_.get()) {
      CreatorHandle found = state->table.find(key);
      if (!found && state->searchedParent() != nullptr) continue;
      if (found && !isOfKind(*found, kind)) found = nullptr;
      return found;
    }
  }

  const PluginRegistry* searchedParent() const { return searchParent ? parent : nullptr; }

  using Libraries = std::map<PluginLibraryHandle, std::shared_ptr<const SharedObject>>;

  const PluginRegistry* parent = nullptr;
  std::atomic<bool> searchParent = true;
  detail::ForkSafe<std::mutex> mutex;
  detail::CreatorTable table;
  Libraries libraries;
  detail::ForkSafe<std::mutex> recorderMutex;
  std::atomic<ErrorRecorder*> recorder = nullptr;
};

namespace {

/// Runs the body of a `noexcept` call: what it throws goes to the recorder, and the call returns `failed`.
template <class T, class Body>
T reporting(const PluginRegistry& registry, T failed, const Body& body) noexcept {
  try {
    return body();
  } catch (const Error& error) {
    registry.report(error);
  } catch (const std::exception& error) {
    log(LogLevel::kError, error.what());
  }
  return failed;
}

[[gnu::noinline]] void reportMiss(const PluginRegistry& registry, const char* name, const char* version,
                                  const char* nameSpace, CreatorKind kind) noexcept {
  reporting(registry, false, [&] {
    detail::checkedName(name, "the plugin's name");
    detail::checkedName(version, "the plugin's version");
    detail::checkedName(nameSpace, "the plugin's namespace");
    if (registry.getErrorRecorder() == nullptr) return false;
    fail(ErrorCode::kNotFound, "a lookup asked for {}", registry.explainMiss(name, version, nameSpace, kind));
  });
}

}  // namespace

PluginRegistry& PluginRegistry::global() {
  static PluginRegistry& registry = []() -> PluginRegistry& {
    auto& made = *new PluginRegistry(nullptr);
    for (const auto& path : detail::installedLibraries("plugins")) {
      try {
        made.loadLibraryOrThrow(path);
      } catch (const Error& error) {
        log(LogLevel::kWarning, error.what());
      }
    }
    return made;
  }();
  return registry;
}

PluginRegistry::PluginRegistry(const PluginRegistry* parent) : state_(std::make_unique<State>()) {
  state_->parent = parent;
}

PluginRegistry::~PluginRegistry() {
  setErrorRecorder(nullptr);
}

bool PluginRegistry::registerCreator(const FerruleCreator& creator, const char* pluginNamespace) noexcept {
  return reporting(*this, false, [&] {
    state_->add({detail::makeCreator(creator, pluginNamespace)});
    return true;
  });
}

bool PluginRegistry::deregisterCreator(const FerruleCreator& creator) noexcept {
  return reporting(*this, false, [&] {
    std::vector<CreatorHandle> removed;
    const std::scoped_lock lock(state_->mutex);
    removed = state_->table.remove([&](const Creator& entry) { return entry.abi == &creator; });
    if (removed.empty()) fail(ErrorCode::kNotFound, "cannot deregister a creator that this registry does not have");
    return true;
  });
}

[[gnu::flatten]] CreatorHandle PluginRegistry::findCreator(std::string_view name, std::string_view version,
                                                           std::string_view nameSpace,
                                                           CreatorKind kind) const noexcept {
  return state_->find({name, version, nameSpace}, kind);
}

[[gnu::flatten]] CreatorHandle PluginRegistry::getCreator(const char* pluginName, const char* pluginVersion,
                                                          const char* pluginNamespace,
                                                          CreatorKind kind) const noexcept {
  using detail::isName;
  const std::string_view name = detail::boundedName(pluginName);
  const std::string_view version = detail::boundedName(pluginVersion);
  const std::string_view nameSpace = detail::boundedName(pluginNamespace);
  CreatorHandle found =
      isName(name) && isName(version) && isName(nameSpace) ? state_->find({name, version, nameSpace}, kind) : nullptr;
  if (!found) reportMiss(*this, pluginName, pluginVersion, pluginNamespace, kind);
  return found;
}

std::vector<CreatorHandle> PluginRegistry::getAllCreators(CreatorKind kind) const noexcept {
  return reporting(*this, std::vector<CreatorHandle>(), [&] {
    std::unique_lock lock(state_->mutex);
    std::vector<CreatorHandle> creators = state_->table.list();
    lock.unlock();
    std::erase_if(creators, [&](const CreatorHandle& creator) { return !isOfKind(*creator, kind); });
    std::ranges::sort(creators, {}, detail::sortKey);
    return creators;
  });
}

std::vector<CreatorHandle> PluginRegistry::getVisibleCreators(CreatorKind kind) const {
  std::vector<CreatorHandle> visible;
  for (const auto* registry = this; registry != nullptr; registry = registry->state_->searchedParent()) {
    std::vector<CreatorHandle> merged;
    std::ranges::set_union(visible, registry->getAllCreators(), std::back_inserter(merged), {}, detail::sortKey,
                           detail::sortKey);
    visible = std::move(merged);
  }
  std::erase_if(visible, [&](const CreatorHandle& creator) { return !isOfKind(*creator, kind); });
  return visible;
}

std::string PluginRegistry::explainMiss(const std::string& name, const std::string& version,
                                        const std::string& nameSpace, CreatorKind kind,
                                        const std::string& builtWith) const {
  const std::string wanted = qualifiedName(nameSpace, name) + (version.empty() ? "" : " version " + version);
  // One of the right kind has been registered since the miss, and is listed below.
  if (const CreatorHandle other = findCreator(name, version, nameSpace); other && !isOfKind(*other, kind)) {
    return fmt::format("{}, which is registered, but as {}", wanted,
                       other->kind == CreatorKind::kOperator ? "an operator" : "a delegate");
  }
  std::string text = wanted + ", which is not registered";
  if (!builtWith.empty()) text += "\n  it was built with " + builtWith;
  std::string near;
  for (const CreatorHandle& creator : getVisibleCreators()) {
    if (strcasecmp(creator->name.c_str(), name.c_str()) != 0) continue;
    near += (near.empty() ? "\n  registered now: " : ", ") + detail::describe(*creator);
  }
  if (!isParentSearchEnabled() && state_->parent != nullptr && state_->parent->findCreator(name, version, nameSpace)) {
    near += "\n  the parent registry has it, but parent search is off";
  }
  return text + near;
}

bool PluginRegistry::isParentSearchEnabled() const {
  return state_->searchParent;
}

void PluginRegistry::setParentSearchEnabled(bool enabled) {
  state_->searchParent = enabled;
}

PluginRegistry::PluginLibraryHandle PluginRegistry::loadLibrary(const char* pluginPath) noexcept {
  return reporting(*this, PluginLibraryHandle(), [&] {
    if (pluginPath == nullptr) fail(ErrorCode::kInvalidArgument, "a plugin library's path is null");
    return loadLibraryOrThrow(pluginPath);
  });
}

PluginRegistry::PluginLibraryHandle PluginRegistry::loadLibraryOrThrow(const std::filesystem::path& path) {
  return state_->addLibrary(std::filesystem::absolute(path.empty() ? "." : path),
                            [&] { return SharedObject::fromFile(path); });
}

PluginRegistry::PluginLibraryHandle PluginRegistry::loadLibraryOrThrow(const std::string& name,
                                                                       std::span<const std::byte> image) {
  return state_->addLibrary(name, [&] { return SharedObject::fromMemory(image); });
}

void PluginRegistry::deregisterLibrary(PluginLibraryHandle handle) noexcept {
  reporting(*this, false, [&] {
    // Declared before the lock, so that the library's own code runs after it is released.
    std::shared_ptr<const SharedObject> library;
    const std::scoped_lock lock(state_->mutex);
    const auto found = state_->libraries.find(handle);
    if (found == state_->libraries.end()) {
      fail(ErrorCode::kNotFound, "cannot deregister a library that this registry does not have");
    }
    library = found->second;
    state_->table.remove([&](const Creator& creator) { return creator.code == library; });
    state_->libraries.erase(found);
    return true;
  });
}

FerruleResource* PluginRegistry::acquirePluginResource(const char* key, const FerruleResource* resource) noexcept {
  return reporting<FerruleResource*>(*this, nullptr, [&] { return detail::acquireResource(key, resource, {}); });
}

int32_t PluginRegistry::releasePluginResource(const char* key) noexcept {
  return reporting(*this, -1, [&] {
    const int32_t result = detail::releaseResource(key);
    if (result != 0) report(Error(ErrorCode::kPlugin, fmt::format("releasing resource {:?} returned {}", key, result)));
    return result;
  });
}

void PluginRegistry::setErrorRecorder(ErrorRecorder* recorder) noexcept {
  if (recorder != nullptr) recorder->incRefCount();
  std::unique_lock lock(state_->recorderMutex);
  ErrorRecorder* earlier = state_->recorder.exchange(recorder);
  lock.unlock();
  if (earlier != nullptr) earlier->decRefCount();
}

ErrorRecorder* PluginRegistry::getErrorRecorder() const noexcept {
  ErrorRecorder* own = state_->recorder;
  return own != nullptr || state_->parent == nullptr ? own : state_->parent->getErrorRecorder();
}

void PluginRegistry::report(const Error& error) const noexcept {
  std::unique_lock lock(state_->recorderMutex);
  ErrorRecorder* recorder = state_->recorder;
  if (recorder != nullptr) recorder->incRefCount();
  lock.unlock();
  if (recorder != nullptr) {
    recorder->reportError(error.code(), error.what());
    recorder->decRefCount();
  } else if (state_->parent != nullptr) {
    state_->parent->report(error);
  }
}

}  // namespace ferrule
