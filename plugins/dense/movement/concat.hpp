#pragma once

#include "common/operator.hpp"

namespace ferrule::dense {

struct Concat : Dense {
  static constexpr const char* kName = "Concat";
  int64_t axis = 0;

  void fields(FieldList& field) { field.required("axis", axis); }
  void define(Definition& op) const;
};

}  // namespace ferrule::dense
