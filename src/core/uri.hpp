#pragma once

#include <string_view>

namespace ferrule::detail {

/// `pattern` is a URI, or "SCHEME://*" for every device of a scheme.
constexpr bool matchesUri(std::string_view pattern, std::string_view uri) {
  return pattern.ends_with("://*") ? uri.starts_with(pattern.substr(0, pattern.size() - 1)) : pattern == uri;
}

}  // namespace ferrule::detail
