/// Operators as other runtimes must know them: before any node or call has given them fields and types.
#pragma once

#include <ferrule/data_type.hpp>
#include <ferrule/export.hpp>
#include <ferrule/registry.hpp>

#include <string>
#include <vector>

namespace ferrule {

struct OperatorSchema {
  struct Input {
    std::string name;
    bool optional = false;
    DataType scalarType = DataType::kNone;  ///< What a host scalar is converted to; kNone for a tensor.
    uint64_t types = 0;                     ///< A tensor's, as a set of FERRULE_TYPE_BIT; 0 for a scalar.
    int32_t rank = FERRULE_ANY_RANK;
  };

  /// The outputs' types for inputs of these. kNone stands for an input whose type does not matter.
  struct TypeRule {
    std::vector<DataType> inputs;
    std::vector<DataType> outputs;

    bool operator==(const TypeRule&) const = default;
  };

  CreatorHandle creator;
  std::vector<Input> inputs;  ///< An operator that takes any number is given 16.
  size_t outputCount = 0;
  /// Those for the default fields, and after them any that a field chooses by a type's name or ONNX code.
  std::vector<TypeRule> typeRules;
  bool runsOnCuda = false;
  Fields exampleFields;  ///< Values of the required fields that it accepts.
};

/// Gives the schema that the operator declares. Without one it asks `define`, with the default fields; required numbers
/// are also tried at 1, 2 and 64. Throws if it refuses all that.
FERRULE_API OperatorSchema schemaOf(const CreatorHandle& creator);

/// The newest version of each operator that `registry` can see, less those of the domain `ferrule.portable`, which
/// every host has already. One that has no schema is left out, with a warning in the log.
FERRULE_API std::vector<OperatorSchema> hostedOperators(const PluginRegistry& registry);

}  // namespace ferrule
