#include <ferrule/target.hpp>

#include "core/fail.hpp"
#include "core/json.hpp"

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

TargetConfig configFromJson(std::string_view json) {
  const Json parsed = detail::parseJson(json, kDeepest);
  if (!parsed.is_object()) fail(ErrorCode::kInvalidArgument, "the JSON must be an object, not {}", parsed.type_name());
  return configOf(parsed);
}

}  // namespace ferrule
