#include <algorithm>
#include <unordered_map>

#include "builder/functions.hpp"
#include "builder/passes.hpp"
#include "core/fail.hpp"
#include "core/words.hpp"

namespace ferrule::detail {
namespace {

/// What a dynamic dimension other than the batch is taken for, where a tactic must be chosen without knowing it.
constexpr int64_t kUsualSide = 512;

class Importer {
 public:
  Importer(Graph& graph, const ModelPath& path) : graph_(graph), path_(path) {}

  /// Empties `proto` as it goes, so that no weight is held twice.
  Body import(pb::GraphProto& proto) {
    scopes_.emplace_back();
    Body body;
    for (const pb::ValueInfoProto& input : proto.input()) body.inputs.push_back(define(input.name()));
    for (pb::TensorProto& tensor : *proto.mutable_initializer()) {
      // In a subgraph, an input of the same name takes its place.
      if (scopes_.size() == 1 || !scopes_.back().contains(tensor.name())) addConstant(tensor);
    }
    for (pb::SparseTensorProto& tensor : *proto.mutable_sparse_initializer()) addSparseConstant(tensor);
    std::vector<pb::NodeProto*> nodes;
    for (pb::NodeProto& node : *proto.mutable_node()) {
      if (std::optional<pb::TensorProto> constant = takeConstant(node)) {
        addConstant(*constant);
        continue;
      }
      nodes.push_back(&node);
      for (const std::string& name : node.output()) {
        if (!name.empty()) define(name);
      }
    }
    noteDeclaredTypes(proto);
    // The outer names come first, so that it is the inner ones that are renamed.
    body.nodes.reserve(nodes.size());
    for (pb::NodeProto* node : nodes) body.nodes.push_back(import(*node));
    for (const pb::ValueInfoProto& output : proto.output()) body.outputs.push_back(find(output.name(), nullptr));
    scopes_.pop_back();
    return body;
  }

 private:
  ValueId define(const std::string& name) {
    const auto [entry, isNew] = scopes_.back().try_emplace(name);
    if (!isNew) fail(ErrorCode::kInvalidModel, "tensor {:?} is defined twice", name);
    return entry->second = graph_.addValue(name);
  }

  ValueId find(const std::string& name, const Node* reader) const {
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend() && !name.empty(); ++scope) {
      if (const auto found = scope->find(name); found != scope->end()) return found->second;
    }
    fail(ErrorCode::kInvalidModel, "{} tensor {:?}, which nothing defines",
         reader != nullptr ? "node \"" + reader->name + "\" reads" : "an output is", name);
  }

  void describeForeign(Value& value, int32_t element, const google::protobuf::RepeatedField<int64_t>& dims) {
    value.element = element;
    value.dims.emplace();
    for (const int64_t dim : dims) value.dims->push_back(graph_.sizes->constant(dim));
  }

  void addConstant(pb::TensorProto& proto) {
    const ValueId value = define(proto.name());
    pb::TensorProto taken = std::move(proto);
    if (const Tensor tensor = readTensorProto(taken, path_)) return graph_.setConstant(value, tensor);
    inlineExternalData(taken, path_);
    describeForeign(graph_.values[value], taken.data_type(), taken.dims());
    graph_.values[value].foreignConstant = std::make_shared<pb::TensorProto>(std::move(taken));
  }

  void addSparseConstant(pb::SparseTensorProto& proto) {
    Value& value = graph_.values[define(proto.values().name())];
    describeForeign(value, proto.values().data_type(), proto.dims());
    value.sparseConstant = std::make_shared<pb::SparseTensorProto>(std::move(proto));
  }

  void noteDeclaredTypes(const pb::GraphProto& proto) {
    for (const auto* infos : {&proto.value_info(), &proto.output(), &proto.input()}) {
      for (const pb::ValueInfoProto& info : *infos) {
        const auto value = scopes_.back().find(info.name());
        if (value != scopes_.back().end() && info.type().value_case() != 0)
          graph_.values[value->second].declared = std::make_shared<pb::TypeProto>(info.type());
      }
    }
  }

  std::string nameFor(const pb::NodeProto& node) {
    std::string name = node.name();
    if (name.empty()) name = node.output().empty() || node.output(0).empty() ? node.op_type() : node.output(0);
    // ONNX Runtime refuses two nodes of one name.
    while (const int earlier = nodeNames_[name]++) name += "#" + std::to_string(earlier + 1);
    return name;
  }

  Node import(pb::NodeProto& proto) {
    Node node{nameFor(proto), domainOf(proto.domain()), proto.op_type()};
    node.schema = schemaOf(proto, *graph_.header);
    for (const std::string& name : proto.input()) node.inputs.push_back(name.empty() ? -1 : find(name, &node));
    for (const std::string& name : proto.output()) node.outputs.push_back(name.empty() ? -1 : find(name, &node));
    std::vector<pb::AttributeProto> attributes;
    for (pb::AttributeProto& attribute : *proto.mutable_attribute()) {
      if (!attribute.graphs().empty())
        fail(ErrorCode::kInvalidModel, "{}: attribute {:?} is a list of graphs, which nothing takes", node.label(),
             attribute.name());
      if (attribute.has_g()) {
        node.bodies.push_back(import(*attribute.mutable_g()));
        node.bodies.back().attribute = attribute.name();
      } else {
        attributes.push_back(std::move(attribute));
      }
    }
    if (!attributes.empty()) node.attributes = std::make_shared<std::vector<pb::AttributeProto>>(std::move(attributes));
    return node;
  }

  Graph& graph_;
  const ModelPath& path_;
  std::vector<std::unordered_map<std::string, ValueId>> scopes_;
  std::unordered_map<std::string, int> nodeNames_;
};

void checkRange(const std::string& name, const ShapeRange& range, const Dims& model) {
  const auto& [least, typical, most] = range;
  const std::vector<int64_t> declared = model.value_or(std::vector<int64_t>(typical.size(), -1));
  const auto fits = [](int64_t fixed, int64_t dim) { return fixed < 0 || fixed == dim; };
  for (const Shape* shape : {&least, &typical, &most}) {
    if (std::ranges::any_of(*shape, [](int64_t dim) { return dim < 0; }))
      fail(ErrorCode::kInvalidArgument, "a shape that is given for input {:?} has a negative dimension", name);
    if (!std::ranges::equal(declared, *shape, fits))
      fail(ErrorCode::kInvalidArgument, "input {:?} is {}, so it cannot be {}", name, toString(declared),
           toString(*shape));
  }
  for (size_t axis = 0; axis < typical.size(); ++axis) {
    if (least[axis] <= typical[axis] && typical[axis] <= most[axis]) continue;
    fail(ErrorCode::kInvalidArgument,
         "the shapes of input {:?} must be the least, the typical and the most, in that order", name);
  }
}

/// The engine checks its inputs against all this, which makes it fact. It does not check that two dimensions of one
/// name are equal.
void describeInput(Value& input, const ShapeRange* range, Sizes& sizes) {
  const pb::TypeProto& type = input.declared ? *input.declared : pb::TypeProto::default_instance();
  input.element = type.tensor_type().elem_type();
  if (type.value_case() != 0 && !type.has_tensor_type())
    input.container = std::make_shared<pb::TypeProto>(withoutShapes(type));
  if (!input.isTyped()) fail(ErrorCode::kInvalidModel, "input {:?} has no type", input.name);
  const Dims declared = dimsOf(type);
  if (range != nullptr) checkRange(input.name, *range, declared);
  if ((!declared && range == nullptr) || input.type() == DataType::kNone) {
    input.likelyDims = declared;
    return;
  }
  input.dims.emplace();
  for (size_t axis = 0; range != nullptr && axis < range->most.size(); ++axis) {
    const auto [least, typical, most] = std::tuple(range->least[axis], range->typical[axis], range->most[axis]);
    input.dims->push_back(least == most ? sizes.constant(most) : sizes.unknown({least, typical, most, typical}));
  }
  for (size_t axis = 0; range == nullptr && axis < declared->size(); ++axis)
    input.dims->push_back((*declared)[axis] >= 0 ? sizes.constant((*declared)[axis])
                                                 : sizes.unknown({.guessed = axis == 0 ? 1 : kUsualSide}));
}

void describeInputs(Graph& graph, const std::map<std::string, ShapeRange>& ranges) {
  std::vector<std::string> names;
  for (const ValueId value : graph.main.inputs) {
    Value& input = graph.values[value];
    const auto range = ranges.find(names.emplace_back(input.name));
    describeInput(input, range != ranges.end() ? &range->second : nullptr, *graph.sizes);
  }
  for (const auto& [name, range] : ranges) {
    if (std::ranges::count(names, name) != 0) continue;
    fail(ErrorCode::kInvalidArgument, "a shape is given for {:?}, which is no input; the inputs are {}", name,
         listedNames(names, std::identity()));
  }
}

/// Only the delegate can give out a constant of a type that Ferrule lacks, and only through a node.
void copyForeignOutputs(Graph& graph) {
  for (ValueId& output : graph.main.outputs) {
    if (!graph.values[output].isInitializer() || graph.values[output].constant) continue;
    const ValueId copy = graph.addValueLike(output, "/constant");
    std::swap(graph.values[copy].name, graph.values[output].name);
    graph.main.nodes.push_back({graph.values[output].name, "", "Identity", {output}, {copy}});
    output = copy;
  }
}

}  // namespace

Graph importGraph(pb::ModelProto model, const ModelPath& path, const std::vector<CreatorHandle>& operators,
                  const std::map<std::string, ShapeRange>& ranges) {
  if (model.graph().output().empty()) fail(ErrorCode::kInvalidModel, "it has no output");
  dropInitializersFromInputs(model);
  inlineFunctions(model, operators);
  forEachTensor(model, false, [&](pb::TensorProto& tensor) { inlineExternalData(tensor, path); });
  pb::GraphProto proto = std::move(*model.mutable_graph());
  model.clear_graph();

  Graph graph;
  graph.header = std::make_shared<pb::ModelProto>(std::move(model));
  graph.main = Importer(graph, path).import(proto);
  describeInputs(graph, ranges);
  copyForeignOutputs(graph);
  return graph;
}

}  // namespace ferrule::detail
