#pragma once

#include <ferrule/abi.h>

#include <ferrule/error.hpp>
#include <ferrule/error_recorder.hpp>
#include <ferrule/export.hpp>
#include <ferrule/fields.hpp>
#include <ferrule/shared_object.hpp>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ferrule {

/// The longest name, version, namespace or resource key, with its NUL.
inline constexpr size_t kMaxNameBytes = 1024;

enum class CreatorKind : uint8_t { kAny, kOperator, kDelegate };

/// A registered creator. Holding one keeps its library mapped.
struct Creator {
  std::string nameSpace;
  std::string name;
  std::string version;
  CreatorKind kind = CreatorKind::kOperator;
  std::vector<FieldSpec> fields;
  std::string library;  ///< The path that it was loaded from; empty for `registerCreator`.
  const FerruleCreator* abi = nullptr;
  std::shared_ptr<const SharedObject> code;  ///< Null for `registerCreator`.
  std::vector<std::string> uris = {};        ///< The devices that it declares; "SCHEME://*" is all of a scheme's.
};

using CreatorHandle = std::shared_ptr<const Creator>;

/// "acme::Decode", or the name alone in the empty namespace.
FERRULE_API std::string qualifiedName(const std::string& nameSpace, const std::string& name);

/// Of the creators of one name in a sorted snapshot, the one with the highest version that is a number up to `most`;
/// failing that, one whose version is no number. Null if there is none.
FERRULE_API CreatorHandle newestCreator(const std::vector<CreatorHandle>& sorted, const std::string& nameSpace,
                                        const std::string& name, int64_t most = INT64_MAX);

/// A shared object for C++ programs: implement `clone` and `release`. Plugins use the FerruleResource that it is.
class FERRULE_API PluginResource : public FerruleResource {
 public:
  PluginResource();
  virtual ~PluginResource() = default;
  virtual PluginResource* clone() const = 0;
  /// Runs once, on the clone, before it is deleted. 0 on success.
  virtual int32_t release() = 0;
};

/// Finds creators by namespace, name and version; owns plugin libraries and shared resources.
///
/// Every call is thread-safe, and a lookup that finds its creator takes no lock. The `noexcept` calls report the cause
/// of a failure to the error recorder; the others throw it as an `Error`.
class FERRULE_API PluginRegistry {
 public:
  using PluginLibraryHandle = void*;

  /// Holds the standard operators and delegate from its first use, and is never destroyed.
  static PluginRegistry& global();

  /// A local registry, which may shadow its parent's creators. `parent` must outlive it, and may be null.
  explicit PluginRegistry(const PluginRegistry* parent = &global());
  ~PluginRegistry();
  PluginRegistry(const PluginRegistry&) = delete;
  PluginRegistry& operator=(const PluginRegistry&) = delete;

  /// Registers `creator`, which must outlive its users, in `pluginNamespace`. False if this registry has one of that
  /// namespace, name and version.
  bool registerCreator(const FerruleCreator& creator, const char* pluginNamespace) noexcept;

  /// Removes `creator` from each namespace that it has in this registry. False if it has none.
  bool deregisterCreator(const FerruleCreator& creator) noexcept;

  /// Null where there is no such creator of that kind.
  CreatorHandle getCreator(const char* pluginName, const char* pluginVersion, const char* pluginNamespace = "",
                           CreatorKind kind = CreatorKind::kAny) const noexcept;

  /// As `getCreator`, but a miss is no error.
  CreatorHandle findCreator(std::string_view name, std::string_view version, std::string_view nameSpace,
                            CreatorKind kind = CreatorKind::kAny) const noexcept;

  /// A sorted snapshot of this registry's own creators.
  std::vector<CreatorHandle> getAllCreators(CreatorKind kind = CreatorKind::kAny) const noexcept;

  /// A sorted snapshot of what lookups can find, in this registry and its parents.
  std::vector<CreatorHandle> getVisibleCreators(CreatorKind kind = CreatorKind::kAny) const;

  /// "acme::Decode version 2, which is not registered", and on further lines the library that supplied it and the
  /// near matches. An empty version stands for any.
  std::string explainMiss(const std::string& name, const std::string& version, const std::string& nameSpace,
                          CreatorKind kind, const std::string& builtWith = {}) const;

  bool isParentSearchEnabled() const;
  void setParentSearchEnabled(bool enabled);

  /// Registers all of a library's creators, or none: null if this registry has any of them. A relative path starts at
  /// the current folder; nothing is searched.
  PluginLibraryHandle loadLibrary(const char* pluginPath) noexcept;
  PluginLibraryHandle loadLibraryOrThrow(const std::filesystem::path& path);
  /// Loads a library from memory. `name` is for messages.
  PluginLibraryHandle loadLibraryOrThrow(const std::string& name, std::span<const std::byte> image);

  /// Removes the library's creators at once. Its code, and the resources that it acquired when it was loaded, stay
  /// until the last engine or handle that uses it is gone.
  void deregisterLibrary(PluginLibraryHandle handle) noexcept;

  /// Gives the resource under `key`, which all registries share, and counts the use. The first call clones `resource`.
  /// Null on failure.
  FerruleResource* acquirePluginResource(const char* key, const FerruleResource* resource) noexcept;

  /// Gives one use back; the last releases the clone and forgets the key. 0 on success.
  int32_t releasePluginResource(const char* key) noexcept;

  /// Holds a reference to `recorder` until another, or null, is set.
  void setErrorRecorder(ErrorRecorder* recorder) noexcept;

  /// This registry's recorder, else the nearest parent's, else null. Builders, engines and contexts inherit it.
  ErrorRecorder* getErrorRecorder() const noexcept;

  /// Passes an error to the recorder, if there is one.
  void report(const Error& error) const noexcept;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ferrule
