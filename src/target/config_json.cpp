#include <ferrule/target.hpp>
#include <nlohmann/json.hpp>

#include <set>

#include "core/fail.hpp"

namespace ferrule {
namespace {

using detail::fail;
using Json = nlohmann::json;

/// A file of tags, a tag, its host and that host's own, a list.
constexpr int kDeepest = 6;

Json jsonOf(const TargetConfig& config) {
  Json object = Json::object();
  for (const auto& [key, value] : config) {
    const auto convert = [&]<class T>(const T& held) -> Json {
      if constexpr (std::is_same_v<T, TargetConfig>) {
        return jsonOf(held);
      } else {
        return held;
      }
    };
    object[key] = std::visit(convert, static_cast<const TargetValue::variant&>(value));
  }
  return object;
}

TargetConfig configOf(const Json& object);

TargetValue valueOf(const std::string& key, const Json& value) {
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_string()) return value.get<std::string>();
  if (value.is_object()) return configOf(value);
  if (value.is_array() && std::ranges::all_of(value, &Json::is_string)) return value.get<std::vector<std::string>>();
  const bool isWhole = value.is_number() && std::abs(value.get<double>()) < 0x1p53 && value == value.get<int64_t>();
  if (isWhole) return value.get<int64_t>();
  fail(ErrorCode::kInvalidArgument, "key {:?} cannot be {}", key, value.dump().substr(0, 80));
}

TargetConfig configOf(const Json& object) {
  TargetConfig config;
  for (const auto& [key, value] : object.items()) config[key] = valueOf(key, value);
  return config;
}

}  // namespace

std::string toJson(const TargetConfig& config) {
  return jsonOf(config).dump(-1, ' ', false, Json::error_handler_t::replace);
}

TargetConfig configFromJson(std::string_view json) try {
  std::vector<std::set<std::string>> keys;
  const auto check = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth > kDeepest) fail(ErrorCode::kInvalidArgument, "the JSON is nested more than {} deep", kDeepest);
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event == Json::parse_event_t::key && !keys.back().insert(parsed.get<std::string>()).second)
      fail(ErrorCode::kInvalidArgument, "the JSON has the key {} twice", parsed.dump());
    return true;
  };
  const Json parsed = Json::parse(json, check, true, true);
  if (!parsed.is_object()) fail(ErrorCode::kInvalidArgument, "the JSON must be an object, not {}", parsed.type_name());
  return configOf(parsed);
} catch (const Json::exception& error) {
  const std::string_view message = error.what();
  fail(ErrorCode::kInvalidArgument, "it is not JSON in UTF-8: {}", message.substr(message.find(' ') + 1, 300));
}

}  // namespace ferrule
