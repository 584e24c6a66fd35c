#include "builder/import.hpp"

#include <onnx/inliner/inliner.h>

#include <algorithm>
#include <queue>
#include <unordered_map>

#include "core/fail.hpp"

namespace ferrule::detail {
namespace {

/// Smaller initializers stay in the ONNX, where shape inference can read them.
constexpr size_t kExternalBytes = size_t{64} * 1024;

/// libonnx's inliner forgets the defaults of a function's attributes. So each call gets a copy of its function, as an
/// overload of its own, in which every reference to an attribute is resolved.
class AttributeBinder {
 public:
  AttributeBinder(pb::ModelProto& model, const std::vector<CreatorHandle>& operators) : model_(model) {
    for (const pb::FunctionProto& function : model.functions()) {
      if (newestCreator(operators, domainOf(function.domain()), function.name())) continue;
      functions_[{function.domain(), function.name(), function.overload()}] = &function;
    }
  }

  void bind(pb::NodeProto& call, int depth = 0) {
    const auto found = functions_.find({call.domain(), call.op_type(), call.overload()});
    if (found == functions_.end()) return;
    if (depth == kDeepestCall) fail(ErrorCode::kInvalidModel, "its functions call each other more than {} deep", depth);
    pb::FunctionProto& copy = *model_.add_functions() = *found->second;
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
  }

 private:
  static constexpr int kDeepestCall = 100;

  static void resolve(pb::NodeProto& node, const std::map<std::string, const pb::AttributeProto*>& values) {
    for (int i = node.attribute_size(); i-- > 0;) {
      if (node.attribute(i).ref_attr_name().empty()) continue;
      const auto value = values.find(node.attribute(i).ref_attr_name());
      const std::string name = node.attribute(i).name();
      node.mutable_attribute()->DeleteSubrange(i, 1);
      if (value != values.end()) (*node.add_attribute() = *value->second).set_name(name);
    }
  }

  pb::ModelProto& model_;
  std::map<std::array<std::string, 3>, const pb::FunctionProto*> functions_;
};

void inlineFunctions(pb::ModelProto& model, const std::vector<CreatorHandle>& operators) {
  if (model.functions().empty()) return;
  AttributeBinder binder(model, operators);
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

/// False for the kinds of Constant that only a delegate can run.
bool moveConstant(pb::NodeProto& node, pb::GraphProto& graph) {
  if (node.op_type() != "Constant" || !domainOf(node.domain()).empty() || node.attribute_size() != 1 ||
      node.output_size() != 1) {
    return false;
  }
  pb::AttributeProto& value = *node.mutable_attribute(0);
  pb::TensorProto tensor;
  if (value.name() == "value") {
    tensor.Swap(value.mutable_t());
  } else if (value.name() == "value_int" || value.name() == "value_ints") {
    tensor.set_data_type(pb::TensorProto::INT64);
    *tensor.mutable_int64_data() = value.ints();
    value.name() == "value_int" ? tensor.add_int64_data(value.i()) : tensor.add_dims(value.ints_size());
  } else if (value.name() == "value_float" || value.name() == "value_floats") {
    tensor.set_data_type(pb::TensorProto::FLOAT);
    *tensor.mutable_float_data() = value.floats();
    value.name() == "value_float" ? tensor.add_float_data(value.f()) : tensor.add_dims(value.floats_size());
  } else {
    return false;
  }
  tensor.set_name(node.output(0));
  graph.add_initializer()->Swap(&tensor);
  return true;
}

/// For each node, the nodes that it reads from; then, as one more entry, those that the outputs read from.
std::vector<std::vector<int>> findProducers(const pb::GraphProto& graph) {
  std::unordered_map<std::string, int> makers;
  for (const std::string& name : namesDefinedIn(graph)) {
    if (!makers.emplace(name, -1).second) fail(ErrorCode::kInvalidModel, "tensor {:?} is defined twice", name);
  }
  for (int i = 0; i < graph.node_size(); ++i) {
    for (const std::string& name : graph.node(i).output()) makers[name] = i;
  }
  std::vector<std::vector<int>> producers(graph.node_size() + 1);
  const auto link = [&](int reader, const std::string& name) {
    const auto maker = makers.find(name);
    if (maker == makers.end() || name.empty()) {
      fail(ErrorCode::kInvalidModel, "{} tensor {:?}, which nothing defines",
           reader < graph.node_size() ? "node \"" + graph.node(reader).name() + "\" reads" : "an output is", name);
    }
    if (maker->second >= 0) producers[reader].push_back(maker->second);
  };
  for (int i = 0; i < graph.node_size(); ++i) {
    for (const std::string& name : namesReadBy(graph.node(i))) link(i, name);
  }
  for (const auto& output : graph.output()) link(graph.node_size(), output.name());
  return producers;
}

/// Keeps the file's order wherever that is a valid one.
void sortAndPrune(pb::GraphProto& graph) {
  const auto producers = findProducers(graph);
  const int outputs = graph.node_size();
  std::vector<std::vector<int>> readers(producers.size());
  std::vector<size_t> waiting(producers.size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (std::vector<int> needed{outputs}; !needed.empty();) {
    const int node = needed.back();
    needed.pop_back();
    waiting[node] = producers[node].size();
    if (waiting[node] == 0) ready.push(node);
    for (const int producer : producers[node]) {
      if (readers[producer].empty()) needed.push_back(producer);
      readers[producer].push_back(node);
    }
  }
  google::protobuf::RepeatedPtrField<pb::NodeProto> sorted;
  while (!ready.empty() && ready.top() != outputs) {
    const int node = ready.top();
    ready.pop();
    sorted.Add()->Swap(graph.mutable_node(node));
    for (const int reader : readers[node]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  if (ready.empty()) fail(ErrorCode::kInvalidModel, "its nodes form a cycle");
  graph.mutable_node()->Swap(&sorted);
}

void extractConstants(ImportedModel& model, const std::optional<std::filesystem::path>& folder) {
  for (pb::TensorProto& proto : *model.proto.mutable_graph()->mutable_initializer()) {
    const Tensor tensor = readTensorProto(proto, folder);
    if (tensor) model.constants[proto.name()] = tensor;
    if (tensor.byteSize() < kExternalBytes) {
      inlineExternalData(proto, folder);
      continue;
    }
    pb::TensorProto stub;
    stub.set_name(proto.name());
    stub.set_data_type(proto.data_type());
    *stub.mutable_dims() = proto.dims();
    stub.set_data_location(pb::TensorProto::EXTERNAL);
    auto& location = *stub.add_external_data();
    location.set_key("location");
    location.set_value("engine");
    proto.Swap(&stub);
  }
}

}  // namespace

ImportedModel importModel(pb::ModelProto proto, const std::optional<std::filesystem::path>& folder,
                          const std::vector<CreatorHandle>& operators) {
  ImportedModel model{std::move(proto), {}};
  if (model.proto.graph().output().empty()) fail(ErrorCode::kInvalidModel, "it has no output");
  dropInitializersFromInputs(model.proto);
  inlineFunctions(model.proto, operators);

  pb::GraphProto& graph = *model.proto.mutable_graph();
  google::protobuf::RepeatedPtrField<pb::NodeProto> nodes;
  graph.mutable_node()->Swap(&nodes);
  for (pb::NodeProto& node : nodes) {
    if (!moveConstant(node, graph)) graph.add_node()->Swap(&node);
  }
  forEachTensor(model.proto, false, [&](pb::TensorProto& tensor) { inlineExternalData(tensor, folder); });
  extractConstants(model, folder);

  std::unordered_map<std::string, int> uses;
  forEachNode(graph, [&](pb::NodeProto& node) {
    if (node.name().empty())
      node.set_name(node.output().empty() || node.output(0).empty() ? node.op_type() : node.output(0));
    // ONNX Runtime refuses two nodes of one name.
    while (const int earlier = uses[node.name()]++) node.set_name(node.name() + "#" + std::to_string(earlier + 1));
  });
  sortAndPrune(graph);
  return model;
}

void applyShapeRanges(pb::GraphProto& graph, const std::map<std::string, ShapeRange>& ranges) {
  for (const auto& [name, range] : ranges) {
    auto& inputs = *graph.mutable_input();
    const auto input = std::ranges::find(inputs, name, [](const auto& each) { return each.name(); });
    if (input == inputs.end()) {
      std::string names;
      for (const auto& each : inputs) names += (names.empty() ? "\"" : ", \"") + each.name() + "\"";
      fail(ErrorCode::kInvalidArgument, "a shape is given for {:?}, which is no input; the inputs are {}", name, names);
    }
    const auto& [least, typical, most] = range;
    const std::vector<int64_t> declared = dimsOf(input->type()).value_or(std::vector<int64_t>(typical.size(), -1));
    const auto fits = [](int64_t fixed, int64_t dim) { return fixed < 0 || fixed == dim; };
    for (const Shape* shape : {&least, &typical, &most}) {
      if (std::ranges::any_of(*shape, [](int64_t dim) { return dim < 0; })) {
        fail(ErrorCode::kInvalidArgument, "a shape that is given for input {:?} has a negative dimension", name);
      }
      if (std::ranges::equal(declared, *shape, fits)) continue;
      fail(ErrorCode::kInvalidArgument, "input {:?} is {}, so it cannot be {}", name, toString(declared),
           toString(*shape));
    }
    auto& shape = *input->mutable_type()->mutable_tensor_type()->mutable_shape();
    for (int axis = 0; axis < std::ssize(typical); ++axis) {
      if (least[axis] > typical[axis] || typical[axis] > most[axis]) {
        fail(ErrorCode::kInvalidArgument,
             "the shapes of input {:?} must be the least, the typical and the most, in that order", name);
      }
      if (axis == shape.dim_size()) shape.add_dim();
      if (least[axis] == most[axis]) shape.mutable_dim(axis)->set_dim_value(most[axis]);
    }
  }
}

}  // namespace ferrule::detail
