/// Finds which nodes a registered operator takes, and the types and shapes that follow from that.
#pragma once

#include <ferrule/builder.hpp>
#include <ferrule/registry.hpp>

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "builder/import.hpp"
#include "definition/instance.hpp"
#include "format/plan.hpp"

namespace ferrule::detail {

/// Of the operators that stand in for ONNX's own where there is no delegate.
inline constexpr const char* kPortableDomain = "ferrule.portable";

/// What is known of a node's inputs in one case.
struct KnownInputs {
  std::vector<Dims> dims;
  std::vector<Tensor> constants;  ///< Absent for an input that is none.

  /// The plan's formulas, as far as this case decides them.
  PlanValues evaluate(const Plan& plan) const;
};

struct Match {
  /// Whether the operator took the node knowing its inputs' types, and nothing that is known breaks its requirements.
  bool isCertain() const;

  std::shared_ptr<Instance> instance;
  std::optional<PlanWithCode> definition;  ///< Absent where no operator takes the node.
  std::string refusal;                   ///< Why none does.
  bool isStandard = false;               ///< Whether ONNX defines the node's type.
  bool hasCreator = false;
  bool lacksTypes = false;  ///< Whether it was refused only since an input's type is not known.
  std::vector<InputKind> signature;
  /// As the model declares them; then, if the caller gave ranges, at the most and at the typical shapes.
  std::vector<KnownInputs> cases;
  std::vector<pb::TypeProto> outputTypes;
};

struct Analysis {
  using Types = std::unordered_map<std::string, pb::TypeProto>;

  /// Of every node at any depth, by its name.
  std::unordered_map<std::string, Match> matches;
  /// Of the main graph's tensors.
  Types types;
  Types typicalTypes;
};

/// With `isFreestanding`, an ONNX node that no other operator has the name of goes to one in kPortableDomain.
Analysis analyze(const ImportedModel& model, const PluginRegistry& registry,
                 const std::map<std::string, ShapeRange>& ranges, bool isFreestanding);

/// For an error about a node whose match has no definition.
std::string whyNotTaken(const pb::NodeProto& node, const Match& match, const PluginRegistry& registry);

}  // namespace ferrule::detail
