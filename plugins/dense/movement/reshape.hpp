/// The operators that keep the order of the elements.
#pragma once

#include "common/operator.hpp"

namespace ferrule::dense {

struct Identity : Dense {
  static constexpr const char* kName = "Identity";
  void define(Definition& op) const;
};

/// It does not train, so it changes nothing.
struct Dropout : Family {
  /// Outside training, ONNX Runtime's mask is all false before opset 12.
  enum { kMaskOfZeros, kMaskOfFalse, kMaskOfTrue };
  float ratio = 0.5F;
  int64_t seed = 0;

  static std::span<const Variant> variants() {
    static constexpr Variant kVariants[] = {
        {"Dropout", "7", kMaskOfZeros}, {"Dropout", "10", kMaskOfFalse}, {"Dropout", "12", kMaskOfTrue}};
    return kVariants;
  }

  void fields(FieldList& field) {
    field("ratio", ratio);
    field("seed", seed);
  }

  void define(Definition& op) const;
};

struct Reshape : Dense {
  static constexpr const char* kName = "Reshape";
  static constexpr const char* kVersion = "5";
  int64_t allowsZero = 0;

  void fields(FieldList& field) { field("allowzero", allowsZero); }
  void define(Definition& op) const;
};

struct Flatten : Dense {
  static constexpr const char* kName = "Flatten";
  int64_t axis = 1;

  void fields(FieldList& field) { field("axis", axis); }
  void define(Definition& op) const;
};

/// Its axes are a field before opset 13, and an input from then on.
struct Squeeze : Family {
  enum { kRemoves, kInserts };
  Ints axes;

  static std::span<const Variant> variants() {
    static constexpr Variant kVariants[] = {{"Squeeze", "1", kRemoves}, {"Unsqueeze", "1", kInserts}};
    return kVariants;
  }

  void fields(FieldList& field) { field("axes", axes); }
  void define(Definition& op) const;
};

}  // namespace ferrule::dense
