/// Descriptions of the machines that engines are built for: see docs/targets.md. Link `Ferrule::target`, which comes
/// with `Ferrule::builder`. Failures throw `Error`.
#pragma once

#include <ferrule/export.hpp>

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace ferrule {

struct TargetValue;
using TargetConfig = std::map<std::string, TargetValue>;

struct TargetValue : std::variant<bool, int64_t, std::string, std::vector<std::string>, TargetConfig> {
  using variant::variant;
  bool operator==(const TargetValue&) const = default;
};

/// A checked config. Immutable.
class FERRULE_API Target {
 public:
  /// "host", a device's URI, a tag, a kind, a config in JSON, or TVM's "llvm -mcpu=...".
  template <std::convertible_to<std::string_view> Text>
  Target(const Text& text) : Target(parse(text)) {}

  /// It has a "kind", or a "tag" whose config its other keys override.
  Target(const TargetConfig& config);
  Target(std::initializer_list<TargetConfig::value_type> config) : Target(TargetConfig(config)) {}

  /// As `config()` gave it: checked again, but its tag is not looked up.
  static Target exactly(const TargetConfig& config);

  /// What a device of this machine's is.
  static Target detect(const std::string& uri = "cpu://");

  /// "cpu", "cuda" or "opencl"; or the scheme of a detected device.
  std::string kind() const { return text("kind"); }
  /// Its tag or URI; without either, its kind and architecture.
  std::string name() const;
  /// Complete in itself: a tag's keys are filled in, and TVM's kinds translated.
  const TargetConfig& config() const { return config_; }
  /// The processor that runs what a GPU does not.
  std::optional<Target> host() const;

  template <class T>
  std::optional<T> get(const std::string& key) const {
    const auto found = config_.find(key);
    const T* value = found != config_.end() ? std::get_if<T>(&found->second) : nullptr;
    return value != nullptr ? std::optional(*value) : std::nullopt;
  }

  /// Empty where the key is absent.
  std::string text(const std::string& key) const { return get<std::string>(key).value_or(""); }

  bool operator==(const Target&) const = default;

 private:
  Target() = default;
  static Target parse(std::string_view text);

  TargetConfig config_;
};

FERRULE_API std::string toJson(const TargetConfig& config);
FERRULE_API TargetConfig configFromJson(std::string_view json);

/// Configs by name. Every call is thread-safe, and may be made during static initialization.
class FERRULE_API TargetTagRegistry {
 public:
  using Config = TargetConfig;

  /// Holds the catalogue from its first use, and is never destroyed.
  static TargetTagRegistry* global();

  /// In a name, "vendor/vendor-x" is another spelling of "vendor/x".
  std::optional<Target> get(const std::string& name) const;
  /// The config as it was added.
  std::optional<Config> getConfig(const std::string& name) const;
  std::map<std::string, Target> listTags() const;

  /// Throws, and changes nothing, for an invalid name or config, and without `override` for a name that is taken. A
  /// config that builds on another tag takes that tag as it is now.
  Target addTag(const std::string& name, const Config& config, bool override = false);

  /// Adds all the tags of a JSON file, an object of configs by name, or none. They may build on each other.
  void addTagsFromFile(const std::filesystem::path& path, bool override = false);

 private:
  TargetTagRegistry();
  ~TargetTagRegistry();

  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ferrule
