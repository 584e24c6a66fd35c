#pragma once

#include <nlohmann/json.hpp>

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/fail.hpp"

namespace ferrule::detail {

/// Parses JSON that a person wrote, which may have comments. Refuses a repeated key, and nesting past `deepest`.
inline nlohmann::json parseJson(std::string_view text, int deepest) try {
  using Json = nlohmann::json;
  std::vector<std::set<std::string>> keys(deepest + 2);
  const auto check = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth > deepest) fail(ErrorCode::kInvalidArgument, "the JSON is nested more than {} deep", deepest);
    if (event == Json::parse_event_t::object_start) keys[depth + 1].clear();
    if (event == Json::parse_event_t::key && !keys[depth].insert(parsed.get<std::string>()).second)
      fail(ErrorCode::kInvalidArgument, "the JSON has the key {} twice", parsed.dump().substr(0, 300));
    return false;
  };
  // With a callback, the parser takes time in the square of what it keeps. So that pass keeps nothing.
  std::ignore = Json::parse(text, check, true, true);
  return Json::parse(text, nullptr, true, true);
} catch (const nlohmann::json::exception& error) {
  const std::string_view message = error.what();
  fail(ErrorCode::kInvalidArgument, "it is not JSON in UTF-8: {}", message.substr(message.find(' ') + 1, 300));
}

}  // namespace ferrule::detail
