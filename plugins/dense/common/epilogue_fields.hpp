#pragma once

#include <string>

#include "common/formulas.hpp"
#include "cpu/epilogue.hpp"

namespace ferrule::dense {

/// The fields in which a FusedConv or a FusedGemm describes its epilogue.
struct EpilogueFields {
  std::string curve = "none";
  std::string residual = "none";
  int64_t isGated = 0;
  Epilogue epilogue;

  void fields(auto&& field) {
    field("curve", curve);
    field("residual", residual);
    field("gated", isGated);
    field("slope", epilogue.slope);
    field("cubic", epilogue.cubic);
    field("intercept", epilogue.intercept);
    field("least", epilogue.least);
    field("most", epilogue.most);
    field("offset", epilogue.offset);
    field("scale", epilogue.scale);
    field("shift", epilogue.shift);
  }

  /// Reads the names into `epilogue`.
  void setUp() {
    epilogue.curve =
        static_cast<Epilogue::Curve>(choiceOf("curve", curve, {"none", "clamp", "sigmoid", "erf", "leaky"}));
    epilogue.residual = static_cast<Epilogue::Residual>(choiceOf("residual", residual, {"none", "before", "last"}));
    epilogue.isGated = isGated != 0;
  }
};

}  // namespace ferrule::dense
