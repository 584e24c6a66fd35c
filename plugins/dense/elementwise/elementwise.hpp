/// The operators that compute each element from those at the same place in their inputs, which broadcast.
#pragma once

#include <string>

#include "common/operator.hpp"
#include "common/tensors.hpp"
#include "elementwise/functions.h"

namespace ferrule::dense {

/// A float that an operator's function takes. It is a field where it has a name.
struct Coefficient {
  const char* name = nullptr;
  float value = 0;
};

/// A row of the table of elementwise operators. Its code is an ElementwiseCode.
struct ElementwiseVariant {
  static constexpr int kAnyNumber = 0;

  const char* name = "";
  const char* version = "";
  int code = 0;
  Types types = kFloats;
  int operands = 1;  ///< The inputs that broadcast.
  Coefficient alpha = {};
  Coefficient beta = {};
};

/// The tensors of an elementwise node.
struct ElementwiseTensors {
  std::vector<Input> operands;
  Dims dims;
  TensorLayout layout;
  DataType resultType;
  Output result;

  /// Declares the output, which may take the memory of an operand with elements of its size.
  ElementwiseTensors(Definition& op, std::vector<Input> inputs, DataType type, bool mayOverwrite = true);
};

struct Elementwise : Family {
  ElementwiseVariant variant;
  std::string approximate = "none";
  int64_t truncates = 0;
  int64_t detectsNegative = 1;
  int64_t detectsPositive = 1;

  static std::span<const ElementwiseVariant> variants();
  void become(const ElementwiseVariant& chosen);
  void fields(FieldList& field);
  /// Leaves what the fields mean in `code`, `alpha()` and `beta()`.
  void setUp(const FerruleHost& host);
  void define(Definition& op) const;

  float alpha() const { return variant.alpha.value; }
  float beta() const { return variant.beta.value; }

 private:
  void runOnCpu(const Call& call) const;
  void runTypedOnCpu(const Call& call) const;
  std::vector<Input> declareOperands(Definition& op) const;
  /// Launches the compact kernel, if there is one, and gives 1 where that does the work.
  Expr launchActivation(Definition& op, const ElementwiseTensors& tensors) const;
  void launchMap(Definition& op, const ElementwiseTensors& tensors) const;
  void launchClip(Definition& op, const ElementwiseTensors& tensors, const Input& least, const Input& most) const;
  void launchCombination(Definition& op, const ElementwiseTensors& tensors, size_t second) const;
};

/// Declares the tactics that convert the one operand to the result's type.
void declareConversion(Definition& op, const ElementwiseTensors& tensors);

}  // namespace ferrule::dense
