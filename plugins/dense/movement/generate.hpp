/// The operators that make a tensor from shapes and numbers.
#pragma once

#include "common/operator.hpp"

namespace ferrule::dense {

struct Shape : Dense {
  static constexpr const char* kName = "Shape";
  int64_t start = 0;
  int64_t end = INT64_MAX;

  void fields(FieldList& field) {
    field("start", start);
    field("end", end);
  }

  void define(Definition& op) const;
};

struct Size : Dense {
  static constexpr const char* kName = "Size";
  void define(Definition& op) const;
};

/// ONNX's attribute is a tensor, and a field has one type. So the builder gives the tensor's type as `value_type`, and
/// an integer as `value_int`, since `value` would round it. With none of them, it gives float32 zeros.
struct ConstantOfShape : Dense {
  static constexpr const char* kName = "ConstantOfShape";
  static constexpr const char* kVersion = "9";
  std::vector<float> value;
  Ints integerValue;
  int64_t valueType = 0;

  void fields(FieldList& field) {
    field("value", value);
    field("value_int", integerValue);
    field("value_type", valueType);
  }

  void define(Definition& op) const;
};

/// A list does not tell which type it came in, so the builder gives that of the inputs as `value_type`.
struct Range : Dense {
  static constexpr const char* kName = "Range";
  static constexpr const char* kVersion = "11";
  int64_t valueType = 0;
  int64_t stashType = FERRULE_FLOAT32;

  void fields(FieldList& field) {
    field.required("value_type", valueType);
    field("stash_type", stashType);
  }

  void define(Definition& op) const;
};

}  // namespace ferrule::dense
