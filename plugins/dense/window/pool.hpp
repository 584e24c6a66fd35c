#pragma once

#include "common/operator.hpp"
#include "window/pool_codes.h"
#include "window/window.hpp"

namespace ferrule::dense {

/// Its code is a PoolCode. MaxPool gives its indices where the node lists a second output.
struct Pool : Family {
  Window window;
  int64_t ceilMode = 0;
  int64_t storageOrder = 0;
  int64_t countsPadding = 0;
  int64_t power = 2;

  static std::span<const Variant> variants() {
    static constexpr Variant kVariants[] = {{"MaxPool", "1", kMaxPool},
                                            {"AveragePool", "1", kEarlyAveragePool},
                                            {"AveragePool", "19", kAveragePool},
                                            {"LpPool", "2", kLpPool}};
    return kVariants;
  }

  void fields(FieldList& field);
  void define(Definition& op) const;

 private:
  void placeWindow(Definition& op, WindowAxis& axis) const;
  Expr countedEnd(const Definition& op, const WindowAxis& axis) const;
  void runOnCpu(const Call& call) const;
  void passEnds(const Definition& op, Launch& launch, const WindowAxes& axes, size_t count) const;
  Dims stridesOfIndices(const Definition& op, const Dims& dims) const;
};

}  // namespace ferrule::dense
