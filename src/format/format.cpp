#include "format/format.hpp"

#include "core/fail.hpp"

namespace ferrule::detail {

FerruleField viewOf(const format::FieldT& field) {
  const auto view = [&](const auto& items) {
    return FerruleField{field.name.c_str(), field.type, 0, items.data(), items.size()};
  };
  if (field.type == FERRULE_FIELD_STRING) return view(field.text);
  if (field.type == FERRULE_FIELD_INTS || (field.type == FERRULE_FIELD_INT && field.ints.size() == 1))
    return view(field.ints);
  if (field.type == FERRULE_FIELD_FLOATS || (field.type == FERRULE_FIELD_FLOAT && field.floats.size() == 1))
    return view(field.floats);
  fail(ErrorCode::kInvalidEngine, "field {:?} is damaged", field.name);
}

std::vector<format::FieldT> storeFields(const Fields& fields) {
  std::vector<format::FieldT> stored;
  for (const auto& [name, value] : fields) {
    format::FieldT& field = stored.emplace_back();
    field.name = name;
    field.type = static_cast<int32_t>(value.index());
    if (const auto* integer = std::get_if<int64_t>(&value)) field.ints = {*integer};
    if (const auto* real = std::get_if<float>(&value)) field.floats = {*real};
    if (const auto* text = std::get_if<std::string>(&value)) field.text = *text;
    if (const auto* integers = std::get_if<std::vector<int64_t>>(&value)) field.ints = *integers;
    if (const auto* reals = std::get_if<std::vector<float>>(&value)) field.floats = *reals;
  }
  return stored;
}

Fields restoreFields(const std::vector<format::FieldT>& stored) {
  Fields fields;
  for (const format::FieldT& field : stored) fields[field.name] = fromAbi(viewOf(field));
  return fields;
}

}  // namespace ferrule::detail
