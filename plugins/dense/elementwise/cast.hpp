#pragma once

#include <string>

#include "common/operator.hpp"

namespace ferrule::dense {

struct Cast : Family {
  enum { kToField, kToSecondInput };
  int64_t to = 0;
  // These two matter only for types of 8 bits or fewer, which Ferrule does not have.
  int64_t saturates = 1;
  std::string roundMode = "up";

  static std::span<const Variant> variants() {
    static constexpr Variant kVariants[] = {{"Cast", "6", kToField}, {"CastLike", "15", kToSecondInput}};
    return kVariants;
  }

  void fields(FieldList& field) {
    if (code == kToField) field.required("to", to);
    field("saturate", saturates);
    field("round_mode", roundMode);
  }

  void define(Definition& op) const;
};

}  // namespace ferrule::dense
