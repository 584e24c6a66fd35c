#pragma once

#include <fmt/ranges.h>

#include <functional>
#include <iterator>
#include <sstream>
#include <string>
#include <vector>

namespace ferrule::detail {

/// The pieces of `text` between its white space.
inline std::vector<std::string> wordsOf(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), std::istream_iterator<std::string>()};
}

/// For a message: "a, b", or "none".
template <class Items>
std::string listed(const Items& items) {
  return std::ranges::empty(items) ? "none" : fmt::to_string(fmt::join(items, ", "));
}

/// The same for each item's `name`, in quotes.
template <class Items, class Name>
std::string listedNames(const Items& items, const Name& name) {
  std::vector<std::string> quoted;
  quoted.reserve(std::ranges::size(items));
  for (const auto& item : items) quoted.push_back(fmt::format("{:?}", std::invoke(name, item)));
  return listed(quoted);
}

}  // namespace ferrule::detail
