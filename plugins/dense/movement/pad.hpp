#pragma once

#include <string>

#include "common/operator.hpp"

namespace ferrule::dense {

/// Its pads and value are fields before opset 11, and inputs from then on. A negative pad crops, before the rest pad.
struct Pad : Dense {
  static constexpr const char* kName = "Pad";
  static constexpr const char* kVersion = "2";
  std::string mode = "constant";
  Ints pads;
  float value = 0;

  void fields(FieldList& field) {
    field("mode", mode);
    field("pads", pads);
    field("value", value);
  }

  void define(Definition& op) const;
};

/// Declares the tactics that fill `y`, of the shape `dims`, with `x` over and over.
void declareWrapping(Definition& op, const Input& x, const Output& y, const Dims& dims);

}  // namespace ferrule::dense
