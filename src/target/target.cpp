#include <ferrule/target.hpp>
#include <ferrule/transport.hpp>

#include "core/fail.hpp"
#include "core/processor.hpp"
#include "target/keys.hpp"

namespace ferrule {
namespace {

bool namesDevice(const std::string& name) {
  return name == "host" || name.find("://") != std::string::npos;
}

std::optional<TargetConfig> findTag(const std::string& name) {
  const auto found = namesDevice(name) ? Target::detect(name) : TargetTagRegistry::global()->get(name);
  return found ? std::optional(found->config()) : std::nullopt;
}

TargetConfig resolve(const TargetConfig& config) {
  std::string missing;
  try {
    return detail::resolveConfig(config, [&](const std::string& name) { return findTag(missing = name); });
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNotFound) throw;
    std::vector<std::string> names{"host", "cpu", "cuda", "opencl"};
    for (const auto& [name, target] : TargetTagRegistry::global()->listTags()) names.push_back(name);
    detail::fail(ErrorCode::kNotFound,
                 "{}{}\n  `ferrule targets` lists the tags; a target may also be \"host\", a kind or a device's URI",
                 error.what(), detail::suggestion(missing, names));
  }
}

}  // namespace

Target::Target(const TargetConfig& config) : config_(resolve(config)) {}

Target Target::exactly(const TargetConfig& config) {
  Target target;
  target.config_ = detail::resolveConfig(config, [](const std::string& /*label*/) { return std::nullopt; });
  return target;
}

Target Target::parse(std::string_view text) {
  const bool isJson = text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size())).starts_with('{');
  return isJson ? configFromJson(text) : detail::configFromOptions(std::string(text));
}

Target Target::detect(const std::string& uri) {
  const auto device = transport::openTarget(uri);
  const transport::TransportInfo& info = device->info();
  TargetConfig config{{"kind", info.scheme}, {"uri", info.uri}};
  if (device->isHost()) {
    std::vector<std::string> attributes;
    for (const std::string& feature : detail::hostFeatures()) attributes.push_back("+" + feature);
    config["mtriple"] = std::string(detail::hostInstructionSet()) + "-linux-gnu";
    config["mattr"] = attributes;
    config["num-cores"] = device->threads(0).count;
    return config;
  }
  config["model"] = info.name;
  if (info.scheme == "cuda") config["arch"] = info.architecture;
  if (info.limits.threadsPerBlock > 0) {
    config["max_threads_per_block"] = info.limits.threadsPerBlock;
    config["max_shared_memory_per_block"] = info.limits.sharedMem;
  }
  return config;
}

std::string Target::name() const {
  for (const char* key : {"tag", "uri"}) {
    if (config_.contains(key)) return text(key);
  }
  for (const char* key : {"arch", "mcpu", "mtriple", "model"}) {
    if (config_.contains(key)) return kind() + " " + text(key);
  }
  return kind();
}

std::optional<Target> Target::host() const {
  const auto config = get<TargetConfig>("host");
  return config ? std::optional(exactly(*config)) : std::nullopt;
}

}  // namespace ferrule
