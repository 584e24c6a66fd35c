/// The operators that read at given indices. One that is out of range is a fault.
#pragma once

#include "common/operator.hpp"

namespace ferrule::dense {

struct Gather : Dense {
  static constexpr const char* kName = "Gather";
  int64_t axis = 0;

  void fields(FieldList& field) { field("axis", axis); }
  void define(Definition& op) const;
};

struct GatherElements : Dense {
  static constexpr const char* kName = "GatherElements";
  static constexpr const char* kVersion = "11";
  int64_t axis = 0;

  void fields(FieldList& field) { field("axis", axis); }
  void define(Definition& op) const;
};

}  // namespace ferrule::dense
