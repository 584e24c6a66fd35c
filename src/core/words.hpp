#pragma once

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

}  // namespace ferrule::detail
