#include <ferrule/target.hpp>

#include <algorithm>
#include <mutex>
#include <utility>

#include "core/fail.hpp"
#include "core/files.hpp"
#include "core/fork.hpp"
#include "target/keys.hpp"

namespace ferrule {
namespace {

using detail::fail;

constexpr std::string_view kCatalogue =
#include "catalogue.json.inc"
    ;

constexpr size_t kLargestFile = 4 << 20;
constexpr size_t kLongestName = 256;
constexpr size_t kLongestChain = 32;
/// Each holds a copy of the tag that it builds on.
constexpr size_t kMostTagsInFile = 2048;

struct Tag {
  TargetConfig given;
  Target target;
};

using Tags = std::map<std::string, Tag>;

/// "nvidia/nvidia-h100" is "nvidia/h100".
std::string canonicalName(std::string name) {
  const size_t start = name.find('/') + 1;
  const std::string repeated = name.substr(0, std::max<size_t>(start, 1) - 1) + "-";
  return start != 0 && name.compare(start, repeated.size(), repeated) == 0 ? name.erase(start, repeated.size()) : name;
}

void checkName(const std::string& name) {
  const auto isPlain = [](unsigned char c) { return c > ' ' && c != 127 && c != ':' && c != '{'; };
  if (name.empty() || !std::ranges::all_of(name, isPlain))
    fail(ErrorCode::kInvalidArgument, "a tag's name must not be empty, or have a space, ':' or '{{'");
  if (name.size() > kLongestName)
    fail(ErrorCode::kInvalidArgument, "a tag's name has more than {} bytes", kLongestName);
  if (name == "host" || detail::isKind(name)) fail(ErrorCode::kInvalidArgument, "that name is a target in itself");
}

/// Resolves new tags, each after those of them that it builds on.
class Batch {
 public:
  Batch(const Tags& known, const TargetConfig& configs, bool override) : known_(known) {
    if (configs.size() > kMostTagsInFile)
      fail(ErrorCode::kInvalidArgument, "it has more than {} tags", kMostTagsInFile);
    for (const auto& [name, config] : configs) {
      const bool isTaken = !override && known.contains(canonicalName(name));
      if (isTaken || !pending_.emplace(canonicalName(name), &config).second) {
        fail(ErrorCode::kAlreadyExists, "the target tag {:?} exists already; replacing it needs `override`", name);
      }
    }
  }

  Tags resolve() {
    while (!pending_.empty()) find(std::string(pending_.begin()->first));
    return std::move(added_);
  }

 private:
  std::optional<TargetConfig> find(const std::string& spelling) {
    const std::string name = canonicalName(spelling);
    if (const auto entry = pending_.extract(name)) add(name, *entry.mapped());
    for (const Tags* tags : {&std::as_const(added_), &known_}) {
      if (const auto found = tags->find(name); found != tags->end()) return found->second.target.config();
    }
    return std::nullopt;
  }

  void add(const std::string& name, const TargetValue& value) try {
    checkName(name);
    const auto* config = std::get_if<TargetConfig>(&value);
    if (config == nullptr) fail(ErrorCode::kInvalidArgument, "it must be a config, such as {{\"kind\": \"cpu\"}}");
    if (++depth_ > kLongestChain)
      fail(ErrorCode::kInvalidArgument, "tags build on each other more than {} deep", kLongestChain);
    TargetConfig resolved = detail::resolveConfig(*config, [&](const std::string& base) { return find(base); });
    --depth_;
    resolved["tag"] = name;
    added_.emplace(name, Tag{*config, Target::exactly(resolved)});
  } catch (...) {
    detail::rethrowWith(ErrorCode::kInvalidArgument, "tag \"" + name.substr(0, kLongestName) + "\"");
  }

  const Tags& known_;
  std::map<std::string, const TargetValue*> pending_;
  Tags added_;
  size_t depth_ = 0;
};

}  // namespace

struct TargetTagRegistry::State {
  Tags add(const TargetConfig& configs, bool override) {
    const std::scoped_lock lock(mutex);
    const Tags added = Batch(tags, configs, override).resolve();
    Tags moved = added;
    for (const auto& [name, tag] : added) tags.erase(name);
    tags.merge(moved);
    return added;
  }

  std::optional<Tag> find(const std::string& name) {
    const std::scoped_lock lock(mutex);
    const auto found = tags.find(canonicalName(name));
    return found != tags.end() ? std::optional(found->second) : std::nullopt;
  }

  detail::ForkSafe<std::mutex> mutex;
  Tags tags;
};

TargetTagRegistry::TargetTagRegistry() : state_(std::make_unique<State>()) {
  state_->add(configFromJson(kCatalogue), false);
}

TargetTagRegistry::~TargetTagRegistry() = default;

TargetTagRegistry* TargetTagRegistry::global() {
  static auto* const registry = new TargetTagRegistry;
  return registry;
}

std::optional<Target> TargetTagRegistry::get(const std::string& name) const {
  const auto tag = state_->find(name);
  return tag ? std::optional(tag->target) : std::nullopt;
}

std::optional<TargetConfig> TargetTagRegistry::getConfig(const std::string& name) const {
  const auto tag = state_->find(name);
  return tag ? std::optional(tag->given) : std::nullopt;
}

std::map<std::string, Target> TargetTagRegistry::listTags() const {
  const std::scoped_lock lock(state_->mutex);
  std::map<std::string, Target> targets;
  for (const auto& [name, tag] : state_->tags) targets.emplace(name, tag.target);
  return targets;
}

Target TargetTagRegistry::addTag(const std::string& name, const Config& config, bool override) {
  return state_->add({{name, config}}, override).begin()->second.target;
}

void TargetTagRegistry::addTagsFromFile(const std::filesystem::path& path, bool override) try {
  state_->add(configFromJson(detail::textOf(detail::InputFile(path).readAll(kLargestFile).view())), override);
} catch (...) {
  detail::rethrowWith(ErrorCode::kInvalidArgument, "cannot add the tags of " + path.string());
}

}  // namespace ferrule
