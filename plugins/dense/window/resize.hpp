#pragma once

#include <string>

#include "common/operator.hpp"
#include "common/tensors.hpp"
#include "window/resize_modes.h"

namespace ferrule::dense {

/// How a node resizes each axis. The last three are formulas of floats.
struct Resizing {
  Dims dims;
  Dims scales;
  Dims cropStarts;
  Dims cropEnds;
};

struct Resize : Family {
  /// Where its scales come from. The last has every field and input of opset 11 and later.
  enum { kScalesInField, kScalesInInput, kScalesOrSizes };

  std::vector<float> listedScales;
  std::string mode = "nearest";
  std::string coordinateMode = "half_pixel";
  std::string nearestMode = "round_prefer_floor";
  std::string aspectPolicy = "stretch";
  Ints axes;
  float cubicCoefficient = -0.75F;
  float extrapolated = 0;
  int64_t excludesOutside = 0;
  int64_t antialiases = 0;

  // What `setUp` makes of the names.
  int filter = kNearest;
  int mapping = kAsymmetric;
  int rounding = kByScale;

  static std::span<const Variant> variants() {
    static constexpr Variant kVariants[] = {{"Upsample", "7", kScalesInField},
                                            {"Upsample", "9", kScalesInInput},
                                            {"Resize", "10", kScalesInInput},
                                            {"Resize", "11", kScalesOrSizes}};
    return kVariants;
  }

  void fields(FieldList& field);
  void setUp(const FerruleHost& host);
  void define(Definition& op) const;

 private:
  /// Declares the inputs after `x`.
  Resizing declareResizing(Definition& op, const Input& x) const;
  Resizing toSizes(Definition& op, const Input& x, const Dims& resized, const Dims& sizes) const;
  Expr mostTaps(const Definition& op, const Input& x, const Dims& dims) const;
};

}  // namespace ferrule::dense
