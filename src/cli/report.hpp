#pragma once

#include <fmt/format.h>
#include <ferrule/engine.hpp>
#include <ferrule/fields.hpp>
#include <ferrule/target.hpp>
#include <nlohmann/json.hpp>

#include <string>

namespace ferrule::cli {

using Json = nlohmann::ordered_json;

/// Names in a model need not be UTF-8, and JSON must be.
inline void printJson(const Json& report) {
  fmt::println("{}", report.dump(2, ' ', false, Json::error_handler_t::replace));
}

inline Json toJson(const FieldValue& value) {
  return std::visit([](const auto& held) { return Json(held); }, value);
}

inline Json jsonOf(const TargetConfig& config) {
  return Json::parse(ferrule::toJson(config));
}

inline Json toJson(const TensorSpec& spec) {
  const auto dims = [](const Shape& shape) { return Json(std::vector(shape.begin(), shape.end())); };
  Json json{{"name", spec.name}, {"type", nameOf(spec.type)}, {"shape", spec.shape ? dims(*spec.shape) : Json()}};
  if (const auto& range = spec.range)
    json["range"] = {{"least", dims(range->least)}, {"typical", dims(range->typical)}, {"most", dims(range->most)}};
  return json;
}

inline std::string describe(const TensorSpec& spec) {
  return fmt::format("{}: {} {}", spec.name, nameOf(spec.type), spec.shape ? toString(*spec.shape) : "of any shape");
}

}  // namespace ferrule::cli
