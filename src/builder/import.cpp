#include "builder/import.hpp"

#include <algorithm>
#include <queue>
#include <unordered_map>

#include "builder/functions.hpp"
#include "core/fail.hpp"
#include "core/words.hpp"

namespace ferrule::detail {
namespace {

/// Smaller initializers stay in the ONNX, where shape inference can read them.
constexpr size_t kExternalBytes = size_t{64} * 1024;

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

void extractConstants(ImportedModel& model, const ModelPath& path) {
  for (pb::TensorProto& proto : *model.proto.mutable_graph()->mutable_initializer()) {
    const Tensor tensor = readTensorProto(proto, path);
    if (tensor) model.constants[proto.name()] = tensor;
    if (tensor.byteSize() < kExternalBytes) {
      inlineExternalData(proto, path);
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

ImportedModel importModel(pb::ModelProto proto, const ModelPath& path, const std::vector<CreatorHandle>& operators) {
  ImportedModel model{std::move(proto), {}};
  if (model.proto.graph().output().empty()) fail(ErrorCode::kInvalidModel, "it has no output");
  dropInitializersFromInputs(model.proto);
  inlineFunctions(model.proto, operators);

  pb::GraphProto& graph = *model.proto.mutable_graph();
  google::protobuf::RepeatedPtrField<pb::NodeProto> nodes;
  graph.mutable_node()->Swap(&nodes);
  for (pb::NodeProto& node : nodes) {
    std::optional<pb::TensorProto> constant = takeConstant(node);
    constant ? graph.add_initializer()->Swap(&*constant) : graph.add_node()->Swap(&node);
  }
  forEachTensor(model.proto, false, [&](pb::TensorProto& tensor) { inlineExternalData(tensor, path); });
  extractConstants(model, path);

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
      fail(ErrorCode::kInvalidArgument, "a shape is given for {:?}, which is no input; the inputs are {}", name,
           listedNames(inputs, &pb::ValueInfoProto::name));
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
