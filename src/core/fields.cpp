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

template <class T>
std::vector<T> elementsOf(const FerruleField& field) {
  const auto* first = static_cast<const T*>(field.data);
  return first != nullptr ? std::vector<T>(first, first + field.count) : std::vector<T>();
}

template <class T>
T numberOf(const FerruleField& field) {
  return field.data != nullptr ? *static_cast<const T*>(field.data) : T();
}

}  // namespace

FieldValue fromAbi(const FerruleField& field) {
  switch (field.type) {
    case FERRULE_FIELD_INT:
      return numberOf<int64_t>(field);
    case FERRULE_FIELD_FLOAT:
      return numberOf<float>(field);
    case FERRULE_FIELD_STRING:
      return field.data != nullptr ? std::string(static_cast<const char*>(field.data), field.count) : std::string();
    case FERRULE_FIELD_INTS:
      return elementsOf<int64_t>(field);
    case FERRULE_FIELD_FLOATS:
      return elementsOf<float>(field);
    default:
      fail(ErrorCode::kPlugin, "field {:?} has the unknown type {}", field.name, field.type);
  }
}

FerruleField toAbi(const FieldSpec& spec, const FieldValue& value) {
  FerruleField field{spec.name.c_str(), static_cast<int32_t>(value.index()), spec.required ? 1 : 0, nullptr, 1};
  std::visit(
      [&]<class T>(const T& held) {
        if constexpr (std::is_arithmetic_v<T>) {
          field.data = &held;
        } else {
          field.data = held.data();
          field.count = held.size();
        }
      },
      value);
  return field;
}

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
