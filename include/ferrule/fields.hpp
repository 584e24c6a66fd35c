#pragma once

#include <ferrule/abi.h>

#include <ferrule/export.hpp>

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

namespace ferrule {

/// The alternatives are in the order of the ABI's FERRULE_FIELD_ types.
using FieldValue = std::variant<int64_t, float, std::string, std::vector<int64_t>, std::vector<float>>;

/// An operator's settings, which are the attributes of its ONNX node.
using Fields = std::map<std::string, FieldValue>;

struct FieldSpec {
  std::string name;
  FieldValue value;  ///< The default; it also gives the type.
  bool required = false;
};

FERRULE_API FieldValue fromAbi(const FerruleField& field);
/// Points into both arguments.
FERRULE_API FerruleField toAbi(const FieldSpec& spec, const FieldValue& value);

/// "int", "float", "string", "ints" or "floats".
FERRULE_API const char* typeNameOf(const FieldValue& value);
FERRULE_API std::string toText(const FieldValue& value);

/// Gives one value for each spec, in its type. An integer serves as a float and a number as a list of one. Throws for
/// an unknown, missing or mistyped field.
FERRULE_API std::vector<FieldValue> resolveFields(const std::vector<FieldSpec>& specs, const Fields& given);

}  // namespace ferrule
