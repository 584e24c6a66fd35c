#include "builder/onnx_inference.hpp"

#include <onnx/defs/schema.h>
#include <onnx/defs/shape_inference.h>

#include <algorithm>
#include <deque>

namespace ferrule::detail {
namespace {

/// A longer constant decides no shape.
constexpr size_t kLongestData = kLongestList;

class BodyInferencer final : public pb::GraphInferencer {
 public:
  BodyInferencer(const Graph& graph, Body& body, Case assumed, const BodyInference& infer)
      : graph_(graph), body_(body), assumed_(assumed), infer_(infer) {}

  // NOLINTNEXTLINE(readability-identifier-naming)
  std::vector<const pb::TypeProto*> doInferencing(const std::vector<const pb::TypeProto*>& inputTypes,
                                                  const std::vector<const pb::TensorProto*>& /*inputData*/) override {
    infer_(body_, inputTypes);
    std::vector<const pb::TypeProto*> outputs;
    outputs.reserve(body_.outputs.size());
    for (const ValueId output : body_.outputs)
      outputs.push_back(&types_.emplace_back(typeProtoOf(graph_, output, assumed_)));
    return outputs;
  }

 private:
  const Graph& graph_;
  Body& body_;
  Case assumed_;
  const BodyInference& infer_;
  std::deque<pb::TypeProto> types_;
};

class NodeContext final : public pb::InferenceContext {
 public:
  NodeContext(const Graph& graph, Node& node, Case assumed, const BodyInference& inferBody)
      : outputs(node.outputs.size()), graph_(graph), node_(node), assumed_(assumed), inferBody_(inferBody) {
    for (const ValueId input : node.inputs)
      inputs_.push_back(input >= 0 ? typeProtoOf(graph, input, assumed) : pb::TypeProto());
  }

  const pb::AttributeProto* getAttribute(const std::string& name) const override { return node_.attribute(name); }
  size_t getNumInputs() const override { return inputs_.size(); }
  size_t getNumOutputs() const override { return outputs.size(); }
  pb::TypeProto* getOutputType(size_t index) override { return &outputs.at(index); }
  const pb::SparseTensorProto* getInputSparseData(size_t /*index*/) const override { return nullptr; }

  const pb::TypeProto* getInputType(size_t index) const override {
    return inputs_.at(index).value_case() != 0 ? &inputs_[index] : nullptr;
  }

  /// An input of an unknown type is there all the same.
  bool hasInput(size_t index) const override { return index < inputs_.size() && node_.inputs[index] >= 0; }

  const pb::TensorProto* getInputData(size_t index) const override {
    if (node_.inputs.at(index) < 0) return nullptr;
    const Tensor& constant = graph_.values[node_.inputs[index]].constant;
    return constant && constant.count() <= kLongestData ? &data_.emplace_back(makeTensorProto("", constant)) : nullptr;
  }

  const pb::TensorShapeProto* getSymbolicInput(size_t /*index*/) const override { return nullptr; }

  pb::GraphInferencer* getGraphAttributeInferencer(const std::string& name) override {
    const auto body = std::ranges::find(node_.bodies, name, &Body::attribute);
    return body != node_.bodies.end() ? &inferencers_.emplace_back(graph_, *body, assumed_, inferBody_) : nullptr;
  }

  std::vector<pb::TypeProto> outputs;

 private:
  const Graph& graph_;
  Node& node_;
  Case assumed_;
  const BodyInference& inferBody_;
  std::vector<pb::TypeProto> inputs_;
  mutable std::deque<pb::TensorProto> data_;
  std::deque<BodyInferencer> inferencers_;
};

/// ONNX's rules take for granted what its checker has seen to.
bool passesChecker(const Node& node) {
  pb::NodeProto proto;
  proto.set_op_type(node.type);
  for (const ValueId input : node.inputs) proto.add_input(input >= 0 ? "x" : "");
  for (const ValueId output : node.outputs) proto.add_output(output >= 0 ? "y" : "");
  for (size_t i = 0; node.attributes && i < node.attributes->size(); ++i)
    *proto.add_attribute() = (*node.attributes)[i];
  for (const Body& body : node.bodies) {
    pb::AttributeProto& attribute = *proto.add_attribute();
    attribute.set_name(body.attribute);
    attribute.set_type(pb::AttributeProto::GRAPH);
    attribute.mutable_g();
  }
  try {
    node.schema->Verify(proto);
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

}  // namespace

pb::TypeProto typeProtoOf(const Graph& graph, ValueId value, Case assumed) {
  const Value& described = graph.values[value];
  if (described.container) return *described.container;
  if (described.element == 0) return {};
  pb::TypeProto type = makeValueInfo("", DataType::kNone, graph.dimsOf(value, assumed)).type();
  type.mutable_tensor_type()->set_elem_type(described.element);
  return type;
}

std::vector<pb::TypeProto> inferByOnnx(const Graph& graph, Node& node, Case assumed, const BodyInference& inferBody) {
  NodeContext context(graph, node, assumed, inferBody);
  if (!passesChecker(node)) return std::move(context.outputs);
  // A failure is left for the delegate to explain, if the node fails there too.
  const auto succeeds = [](const auto& step) {
    try {
      step();
      return true;
    } catch (const Error&) {
      throw;
    } catch (const std::runtime_error&) {
      return false;
    } catch (const std::logic_error&) {
      return false;
    }
  };
  if (!succeeds([&] { node.schema->GetTypeAndShapeInferenceFunction()(context); }))
    context.outputs.assign(node.outputs.size(), {});
  // Where there is no rule, the constraints on the types may still decide them.
  const auto isUnknown = [](const pb::TypeProto& type) { return type.value_case() == 0; };
  if (std::ranges::any_of(context.outputs, isUnknown)) succeeds([&] { node.schema->CheckInputOutputType(context); });
  return std::move(context.outputs);
}

}  // namespace ferrule::detail
