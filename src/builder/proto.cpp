#include "builder/proto.hpp"

#include <onnx/defs/attr_proto_util.h>
#include <algorithm>
#include <climits>
#include <unordered_set>

#include "core/fail.hpp"
#include "engine/engine_file.hpp"

namespace ferrule::detail {

pb::ModelProto parseModel(ByteView bytes) {
  if (EngineFile::hasMagic(bytes)) fail(ErrorCode::kInvalidModel, "it is a Ferrule engine already, not an ONNX model");
  if (textOf(bytes).starts_with("version https://git-lfs")) {
    fail(ErrorCode::kInvalidModel, "it is no ONNX model but a Git LFS pointer; fetch the model with `git lfs pull`");
  }
  pb::ModelProto model;
  if (bytes.size() > INT_MAX || !model.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) ||
      !model.has_graph()) {
    fail(ErrorCode::kInvalidModel, "it is no ONNX model, or it is damaged");
  }
  return model;
}

Blob serialize(const pb::ModelProto& model) {
  const size_t size = model.ByteSizeLong();
  if (size > INT_MAX)
    fail(ErrorCode::kInvalidModel, "it needs an ONNX message of {} bytes, and the limit is 2 GiB", size);
  Blob bytes = Blob::allocate(size);
  if (!model.SerializeToArray(bytes.data(), static_cast<int>(size)))
    fail(ErrorCode::kInvalidModel, "it cannot be serialized");
  return bytes;
}

std::string domainOf(const std::string& domain) {
  return domain == "ai.onnx" ? "" : domain;
}

std::optional<int64_t> opsetOf(const pb::ModelProto& model, const std::string& domain) {
  for (const auto& opset : model.opset_import()) {
    if (domainOf(opset.domain()) == domainOf(domain)) return opset.version();
  }
  return std::nullopt;
}

void importOpset(pb::ModelProto& model, const std::string& domain, int64_t version) {
  if (opsetOf(model, domain)) return;
  pb::OperatorSetIdProto& opset = *model.add_opset_import();
  opset.set_domain(domain);
  opset.set_version(version);
}

void forEachSubgraph(pb::NodeProto& node, const std::function<void(pb::GraphProto&)>& visit) {
  for (pb::AttributeProto& attribute : *node.mutable_attribute()) {
    if (attribute.has_g()) visit(*attribute.mutable_g());
    for (pb::GraphProto& graph : *attribute.mutable_graphs()) visit(graph);
  }
}

void forEachNode(pb::GraphProto& graph, const std::function<void(pb::NodeProto&)>& visit) {
  for (pb::NodeProto& node : *graph.mutable_node()) {
    visit(node);
    forEachSubgraph(node, [&](pb::GraphProto& inner) { forEachNode(inner, visit); });
  }
}

std::vector<std::string> namesDefinedIn(const pb::GraphProto& graph) {
  std::vector<std::string> names;
  for (const auto& input : graph.input()) names.push_back(input.name());
  for (const auto& constant : graph.initializer()) names.push_back(constant.name());
  for (const auto& constant : graph.sparse_initializer()) names.push_back(constant.values().name());
  for (const auto& node : graph.node()) names.insert(names.end(), node.output().begin(), node.output().end());
  std::erase(names, "");
  return names;
}

std::vector<std::string> namesReadBy(const pb::NodeProto& node) {
  std::vector<std::string> names(node.input().begin(), node.input().end());
  forEachSubgraph(const_cast<pb::NodeProto&>(node), [&](const pb::GraphProto& graph) {
    const std::vector<std::string> defined = namesDefinedIn(graph);
    std::unordered_set<std::string> known(defined.begin(), defined.end());
    const auto use = [&](const std::string& name) {
      if (known.insert(name).second) names.push_back(name);
    };
    for (const auto& inner : graph.node()) std::ranges::for_each(namesReadBy(inner), use);
    for (const auto& output : graph.output()) use(output.name());
  });
  std::erase(names, "");
  return names;
}

void dropInitializersFromInputs(pb::ModelProto& model) {
  std::unordered_set<std::string> constants;
  for (const auto& constant : model.graph().initializer()) constants.insert(constant.name());
  auto& inputs = *model.mutable_graph()->mutable_input();
  inputs.erase(
      std::remove_if(inputs.begin(), inputs.end(), [&](const auto& input) { return constants.contains(input.name()); }),
      inputs.end());
  // Before IR version 4, every initializer had to be an input.
  model.set_ir_version(std::max<int64_t>(model.ir_version(), 4));
}

DataType typeOf(const pb::TypeProto& type) {
  return fromOnnx(type.tensor_type().elem_type());
}

Dims dimsOf(const pb::TypeProto& type) {
  if (!type.tensor_type().has_shape()) return std::nullopt;
  std::vector<int64_t> dims;
  for (const auto& dim : type.tensor_type().shape().dim()) {
    dims.push_back(dim.has_dim_value() ? std::max<int64_t>(dim.dim_value(), -1) : -1);
  }
  return dims;
}

pb::TensorProto makeTensorProto(const std::string& name, const Tensor& dense) {
  pb::TensorProto proto;
  proto.set_name(name);
  proto.set_data_type(static_cast<int32_t>(dense.type()));
  proto.mutable_dims()->Assign(dense.shape().begin(), dense.shape().end());
  proto.set_raw_data(dense.data(), dense.byteSize());
  return proto;
}

void setAttribute(pb::NodeProto& node, const std::string& name, const FieldValue& value) {
  *node.add_attribute() = std::visit([&](const auto& held) { return pb::MakeAttribute(name, held); }, value);
}

pb::ValueInfoProto makeValueInfo(const std::string& name, DataType type, const Dims& dims) {
  pb::ValueInfoProto info;
  info.set_name(name);
  auto& tensor = *info.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(static_cast<int32_t>(type));
  if (!dims) return info;
  auto& shape = *tensor.mutable_shape();
  for (const int64_t dim : *dims) {
    auto& added = *shape.add_dim();
    if (dim >= 0) added.set_dim_value(dim);
  }
  return info;
}

}  // namespace ferrule::detail
