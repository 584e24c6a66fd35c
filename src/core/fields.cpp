#include <fmt/ranges.h>
#include <ferrule/fields.hpp>

#include <algorithm>
#include <array>
#include <optional>

#include "core/fail.hpp"

namespace ferrule {
namespace {

using detail::fail;
using Ints = std::vector<int64_t>;
using Floats = std::vector<float>;

std::optional<FieldValue> convertLike(const FieldValue& like, const FieldValue& value) {
  if (value.index() == like.index()) return value;
  const auto* integer = std::get_if<int64_t>(&value);
  if (std::holds_alternative<float>(like) && integer != nullptr) return static_cast<float>(*integer);
  if (std::holds_alternative<Ints>(like) && integer != nullptr) return Ints{*integer};
  if (std::holds_alternative<Floats>(like)) {
    if (integer != nullptr) return Floats{static_cast<float>(*integer)};
    if (const auto* real = std::get_if<float>(&value)) return Floats{*real};
    if (const auto* integers = std::get_if<Ints>(&value)) return Floats(integers->begin(), integers->end());
  }
  return std::nullopt;
}

}  // namespace

const char* typeNameOf(const FieldValue& value) {
  return std::array{"int", "float", "string", "ints", "floats"}[value.index()];
}

std::string toText(const FieldValue& value) {
  if (const auto* text = std::get_if<std::string>(&value)) return fmt::format("{:?}", *text);
  return std::visit([](const auto& held) { return fmt::format("{}", held); }, value);
}

std::vector<FieldValue> resolveFields(const std::vector<FieldSpec>& specs, const Fields& given) {
  for (const auto& [name, value] : given) {
    if (std::ranges::find(specs, name, &FieldSpec::name) != specs.end()) continue;
    std::string known;
    for (const FieldSpec& spec : specs) known += (known.empty() ? "its fields are " : ", ") + spec.name;
    fail(ErrorCode::kInvalidArgument, "it has no field {:?}; {}", name, known.empty() ? "it has no fields" : known);
  }
  std::vector<FieldValue> values;
  for (const FieldSpec& spec : specs) {
    const auto found = given.find(spec.name);
    if (found == given.end() && spec.required) fail(ErrorCode::kInvalidArgument, "field {:?} is required", spec.name);
    const FieldValue& value = found != given.end() ? found->second : spec.value;
    auto converted = convertLike(spec.value, value);
    if (!converted) {
      fail(ErrorCode::kInvalidArgument, "field {:?} must be of type {}, but is the {} {}", spec.name,
           typeNameOf(spec.value), typeNameOf(value), toText(value));
    }
    values.push_back(std::move(*converted));
  }
  return values;
}

}  // namespace ferrule
