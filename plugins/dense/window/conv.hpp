#pragma once

#include "common/operator.hpp"
#include "window/window.hpp"

namespace ferrule::dense {

struct Conv : Dense {
  static constexpr const char* kName = "Conv";
  Window window;
  int64_t group = 1;

  void fields(FieldList& field) {
    window.fields(field);
    field("group", group);
  }

  void define(Definition& op) const;

 private:
  void placeWindow(Definition& op, WindowAxis& axis) const;
};

/// Its window slides over the output: tap `t` adds the input's element `i` to `i * stride - before + t * dilation`.
struct ConvTranspose : Dense {
  static constexpr const char* kName = "ConvTranspose";
  Window window;
  int64_t group = 1;
  Ints outputPadding;
  Ints outputShape;

  void fields(FieldList& field) {
    window.fields(field);
    field("group", group);
    field("output_padding", outputPadding);
    field("output_shape", outputShape);
  }

  void define(Definition& op) const;

 private:
  void placeWindows(Definition& op, WindowAxes& axes) const;
};

}  // namespace ferrule::dense
