/// The model as the builder's passes see it.
#pragma once

#include <ferrule/builder.hpp>

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "builder/proto.hpp"
#include "builder/sizes.hpp"
#include "definition/instance.hpp"
#include "format/plan.hpp"

namespace ferrule::detail {

/// An index among a graph's values, which serve all of its bodies. -1 is an absent input or output.
using ValueId = int32_t;

/// The most elements that arithmetic on shapes works with, and that a pattern's constant may have.
inline constexpr int64_t kLongestShapeValue = 64;

struct Value {
  /// kNone where the type is not known, and for what is no tensor of Ferrule's.
  DataType type() const { return container ? DataType::kNone : fromOnnx(element); }
  bool isShortConstant() const { return constant && constant.count() <= kLongestShapeValue; }
  bool isTyped() const { return element != 0 || container; }
  /// Whether it is a constant, also one that only a delegate can read.
  bool isInitializer() const { return constant || foreignConstant || sparseConstant; }

  std::string name;  ///< No other value has it.

  // Facts: they hold in every run that succeeds.
  int32_t element = 0;                                  ///< ONNX's code for a tensor's type.
  std::shared_ptr<const pb::TypeProto> container = {};  ///< The type of a sequence, a map or an optional.
  std::optional<std::vector<Size>> dims = {};
  std::optional<std::vector<Size>> contents = {};  ///< Of a few int64s that follow from shapes.
  Tensor constant = {};
  std::shared_ptr<const pb::TensorProto> foreignConstant = {};
  std::shared_ptr<const pb::SparseTensorProto> sparseConstant = {};
  bool isEarly = false;  ///< Whether an early node makes it.

  // Hints: they may choose a tactic, and nothing else.
  std::shared_ptr<const pb::TypeProto> declared = {};  ///< What the model says.
  Dims likelyDims = {};                                ///< Where `dims` is absent.
};

/// The operator that takes a node, or why none does.
struct Match {
  const Plan& plan() const { return definition->plan; }
  bool runsOn(const Machine& machine) const { return definition && !definition->tacticsFor(machine).empty(); }
  /// Whether one of its tactics was written for that kind of machine.
  bool isTunedFor(const Machine& machine) const;

  std::shared_ptr<const Instance> instance;
  std::shared_ptr<const PlanWithCode> definition;  ///< Null where no operator takes the node.
  Signature signature;
  std::string refusal;
  bool hasCreator = false;
  bool isDense = false;  ///< Whether it is one of those that stand in for the delegate.
  bool isRankGuessed = false;
  bool lacksTypes = false;    ///< Whether it was refused only since an input's type is not known.
  int32_t assumedInput = -1;  ///< One whose type is not known, and was taken to be the operator's first choice.
};

enum class Site : uint8_t { kDelegate, kHost, kDevice };

struct Node;

/// The main graph, or one in an attribute. Its nodes are in an order that can run.
struct Body {
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<Node> nodes;
  std::string attribute;
};

struct Node {
  enum class Kind : uint8_t {
    kPlain,
    kRegion,  ///< `inner` are operators of Ferrule's that run as one program.
    kPart,    ///< `inner` are the delegate's nodes, and regions as its guests.
  };

  /// Whether it is the standard operator of that name.
  bool is(std::string_view standardType) const { return schema != nullptr && domain.empty() && type == standardType; }
  const pb::AttributeProto* attribute(std::string_view wanted) const;
  /// `node "decode" (acme::Decode)`.
  std::string label() const;

  std::string name;
  std::string domain = {};
  std::string type = {};
  std::vector<ValueId> inputs = {};
  std::vector<ValueId> outputs = {};
  std::shared_ptr<const std::vector<pb::AttributeProto>> attributes = {};  ///< But for graphs; null for none.
  const pb::OpSchema* schema = nullptr;                                    ///< Null unless ONNX defines it.
  std::vector<Body> bodies = {};

  Kind kind = Kind::kPlain;
  /// Of a plain node: those that it replaces, which run at the shapes that it does not take.
  std::vector<Node> inner = {};

  Match match = {};
  bool isEarly = false;       ///< Whether it is arithmetic on shapes, which runs on the host when those change.
  bool misleadsOnnx = false;  ///< Whether a delegate would infer sizes for it that it does not give.
  Site site = Site::kDelegate;
  size_t tactic = 0;
};

/// Cheap to copy for each target: the copies share the constants, the operators and the sizes.
struct Graph {
  /// Gives it a name like `name` that no other has.
  ValueId addValue(const std::string& name);
  /// Another value with the type and shape of `value`.
  ValueId addValueLike(ValueId value, const std::string& suffix);
  void setConstant(ValueId value, const Tensor& constant);

  /// With -1 for each dimension that does not follow from what is `assumed`.
  Dims dimsOf(ValueId value, Case assumed = Case::kAny) const;
  /// The number of elements, where that follows.
  std::optional<int64_t> countOf(ValueId value, Case assumed = Case::kAny) const;

  /// For each input, with an absent tensor for one that is no constant.
  std::vector<Tensor> constantsOf(const Node& node) const;

  /// The size that a leaf of a node's plan stands for, or null.
  Size sizeFor(const Node& node, const Formula& leaf) const;
  /// The shape of each of its outputs, by its plan.
  std::vector<std::vector<Size>> outputDimsOf(const Node& node) const;
  /// The formulas of the node's plan, as far as they follow from what is `assumed`.
  PlanValues evaluate(const Node& node, Case assumed) const;

  std::deque<Value> values;
  Body main;
  std::shared_ptr<const pb::ModelProto> header;  ///< The versions and the local functions, without a graph.
  /// The nodes that made a few numbers into constants, by their outputs. Patterns may still name them.
  std::unordered_map<ValueId, std::shared_ptr<const Node>> folded;
  std::shared_ptr<Sizes> sizes = std::make_shared<Sizes>();
  std::unordered_map<std::string, int> nameUses;
};

/// Visits each input that is present, of the node and of everything inside it, and its bodies' outputs.
void forEachRead(const Node& node, const std::function<void(ValueId)>& visit);
/// The same, where `visit` may put another value in its place.
void rewireReads(Node& node, const std::function<void(ValueId&)>& visit);
/// Visits the node's outputs and every value that is defined inside it.
void forEachMade(const Node& node, const std::function<void(ValueId)>& visit);
/// Visits every node at any depth, each before those inside it.
void forEachNode(std::vector<Node>& nodes, const std::function<void(Node&)>& visit);
/// Visits a body and those in its nodes at any depth, the inner ones first.
void forEachBody(Body& body, const std::function<void(Body&)>& visit);

/// The index of the node that has each value among its outputs.
std::unordered_map<ValueId, size_t> makersIn(const std::vector<Node>& nodes);

/// "; x is [1, 3], w is [?, 4]", for an error about a node that has an operator.
std::string describeInputShapes(const Graph& graph, const Node& node);

/// A line for each node, with the facts about its outputs.
std::string listingOf(const Graph& graph);

}  // namespace ferrule::detail
