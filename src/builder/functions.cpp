#include "builder/functions.hpp"

#include <onnx/defs/attr_proto_util.h>
#include <onnx/inliner/inliner.h>
#include <onnx/version_converter/convert.h>

#include <algorithm>
#include <array>
#include <map>

#include "core/fail.hpp"

namespace ferrule::detail {
namespace {

constexpr int kDeepestCall = 100;
constexpr uint64_t kMostNodes = 2'000'000;

using Nodes = google::protobuf::RepeatedPtrField<pb::NodeProto>;

/// The functions that are to be inlined.
class LocalFunctions {
 public:
  LocalFunctions(const pb::ModelProto& model, const std::vector<CreatorHandle>& operators) {
    for (const pb::FunctionProto& function : model.functions()) {
      if (newestCreator(operators, domainOf(function.domain()), function.name())) continue;
      functions_[{function.domain(), function.name(), function.overload()}] = &function;
    }
  }

  const pb::FunctionProto* calledBy(const pb::NodeProto& node) const {
    if (functions_.empty()) return nullptr;
    const auto found = functions_.find({node.domain(), node.op_type(), node.overload()});
    return found != functions_.end() ? found->second : nullptr;
  }

 private:
  std::map<std::array<std::string, 3>, const pb::FunctionProto*> functions_;
};

/// What some nodes come to, once inlined.
struct Expansion {
  void add(const Expansion& more) {
    nodes += more.nodes;
    bytes += more.bytes;
    graphDepth = std::max(graphDepth, more.graphDepth);
    if (nodes > kMostNodes)
      fail(ErrorCode::kInvalidModel, "it has more than {} nodes, with its functions inlined", kMostNodes);
    if (graphDepth > kDeepestGraph) fail(ErrorCode::kInvalidModel, "it has graphs more than {} deep", kDeepestGraph);
    requireMessageSize(bytes);
  }

  uint64_t nodes = 0;
  uint64_t bytes = 0;  ///< Of the functions' copies alone.
  int graphDepth = 0;
};

void requireCallDepth(int depth) {
  if (depth >= kDeepestCall) fail(ErrorCode::kInvalidModel, "its functions call each other more than {} deep", depth);
}

Expansion expansionOf(const Nodes& nodes, const LocalFunctions& functions,
                      std::map<const pb::FunctionProto*, Expansion>& known, int depth) {
  Expansion total;
  for (const pb::NodeProto& node : nodes) {
    total.add({.nodes = 1});
    forEachSubgraph(node, [&](const pb::GraphProto& graph) {
      Expansion inner = expansionOf(graph.node(), functions, known, depth);
      ++inner.graphDepth;
      total.add(inner);
    });
    const pb::FunctionProto* function = functions.calledBy(node);
    if (function == nullptr) continue;
    if (!known.contains(function)) {
      requireCallDepth(depth);
      Expansion body = expansionOf(function->node(), functions, known, depth + 1);
      body.add({.bytes = function->ByteSizeLong()});
      known[function] = body;
    }
    total.add(known[function]);
  }
  return total;
}

/// Rewrites a function, whose attributes are bound, in the model's version of ONNX's own domain. libonnx's inliner
/// would do that only where it knows the types of the call's tensors.
void convertOpset(pb::FunctionProto& function, const pb::ModelProto& model, const std::string& name) {
  const auto own = std::ranges::find_if(*function.mutable_opset_import(),
                                        [](const auto& each) { return domainOf(each.domain()).empty(); });
  const std::optional<int64_t> wanted = opsetOf(model, "");
  if (own == function.opset_import().end() || !wanted || *wanted == own->version()) return;
  pb::ModelProto body;
  body.set_ir_version(model.ir_version());
  *body.mutable_opset_import() = function.opset_import();
  *body.mutable_graph()->mutable_node() = function.node();
  bool differs = false;
  forEachNode(*body.mutable_graph(), [&](const pb::NodeProto& node) {
    differs |= domainOf(node.domain()).empty() && schemaOf(node, body) != schemaOf(node, model);
  });
  const int64_t given = own->version();
  own->set_version(*wanted);
  if (!differs) return;
  for (const std::string& input : function.input()) body.mutable_graph()->add_input()->set_name(input);
  for (const std::string& output : function.output()) body.mutable_graph()->add_output()->set_name(output);
  try {
    body = pb::version_conversion::ConvertVersion(body, static_cast<int>(*wanted));
  } catch (const std::runtime_error& error) {
    const std::string_view cause = error.what();
    const size_t start = cause.find("failed: ");
    fail(ErrorCode::kInvalidModel, "its function {} has opset {}, which cannot be converted to the model's {}: {}",
         name, given, *wanted, start != std::string_view::npos ? cause.substr(start + 8) : cause);
  }
  function.clear_node();
  for (const pb::TensorProto& tensor : body.graph().initializer()) {
    pb::NodeProto& constant = *function.add_node();
    constant.set_op_type("Constant");
    constant.add_output(tensor.name());
    *constant.add_attribute() = pb::MakeAttribute("value", tensor);
  }
  function.mutable_node()->MergeFrom(body.graph().node());
}

/// libonnx's inliner forgets the defaults of a function's attributes. So each call gets a copy of its function, as an
/// overload of its own, in which every reference to an attribute is resolved.
class AttributeBinder {
 public:
  AttributeBinder(pb::ModelProto& model, const LocalFunctions& functions) : model_(model), functions_(functions) {}

  void bind(pb::NodeProto& call, int depth = 0) {
    const pb::FunctionProto* function = functions_.calledBy(call);
    if (function == nullptr) return;
    requireCallDepth(depth);
    pb::FunctionProto& copy = *model_.add_functions() = *function;
    copied_.add({.nodes = static_cast<uint64_t>(copy.node_size()), .bytes = copy.ByteSizeLong()});
    copy.set_overload(copy.overload() + "#" + std::to_string(model_.functions_size()));
    call.set_overload(copy.overload());

    std::map<std::string, const pb::AttributeProto*> values;
    for (const auto* attributes : {&copy.attribute_proto(), &call.attribute()}) {
      for (const pb::AttributeProto& attribute : *attributes) values[attribute.name()] = &attribute;
    }
    pb::GraphProto body;
    body.mutable_node()->Swap(copy.mutable_node());
    forEachNode(body, [&](pb::NodeProto& node) {
      resolve(node, values);
      bind(node, depth + 1);
    });
    body.mutable_node()->Swap(copy.mutable_node());
    convertOpset(copy, model_, qualifiedName(function->domain(), function->name()));
  }

 private:
  void resolve(pb::NodeProto& node, const std::map<std::string, const pb::AttributeProto*>& values) {
    for (int i = node.attribute_size(); i-- > 0;) {
      if (node.attribute(i).ref_attr_name().empty()) continue;
      const auto value = values.find(node.attribute(i).ref_attr_name());
      const std::string name = node.attribute(i).name();
      node.mutable_attribute()->DeleteSubrange(i, 1);
      if (value == values.end()) continue;
      // Attributes that are handed down can multiply too, and a graph among them has nodes.
      copied_.add(
          {.nodes = static_cast<uint64_t>(value->second->g().node_size()), .bytes = value->second->ByteSizeLong()});
      (*node.add_attribute() = *value->second).set_name(name);
    }
  }

  pb::ModelProto& model_;
  const LocalFunctions& functions_;
  Expansion copied_;
};

}  // namespace

void inlineFunctions(pb::ModelProto& model, const std::vector<CreatorHandle>& operators) {
  const LocalFunctions functions(model, operators);
  std::map<const pb::FunctionProto*, Expansion> known;
  expansionOf(model.graph().node(), functions, known, 0);
  if (model.functions().empty()) return;
  AttributeBinder binder(model, functions);
  forEachNode(*model.mutable_graph(), [&](pb::NodeProto& node) { binder.bind(node); });
  pb::inliner::FunctionIdVector kept;
  for (const auto& function : model.functions()) {
    if (newestCreator(operators, domainOf(function.domain()), function.name()))
      kept.emplace_back(function.domain(), function.name());
  }
  if (kept.empty()) {
    pb::inliner::InlineLocalFunctions(model, true);
  } else {
    pb::inliner::InlineSelectedLocalFunctions(model, *pb::inliner::FunctionIdSet::Create(std::move(kept), true));
  }
}

}  // namespace ferrule::detail
