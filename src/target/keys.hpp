/// The keys of a target's config, and their checks.
#pragma once

#include <ferrule/target.hpp>

#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace ferrule::detail {

/// Gives a tag's complete config, or nothing for an unknown tag.
using TagFinder = std::function<std::optional<TargetConfig>(const std::string& name)>;

bool isKind(std::string_view name);

/// Checks a config, and makes it complete in itself.
TargetConfig resolveConfig(const TargetConfig& config, const TagFinder& findTag);

/// From the form "llvm -mcpu=x -num-cores=4".
TargetConfig configFromOptions(const std::string& text);

/// `; did you mean "x"?`, or nothing where none of `names` is near `wrong`.
std::string suggestion(std::string_view wrong, std::span<const std::string> names);

}  // namespace ferrule::detail
