#include "builder/proto.hpp"

#include <onnx/defs/attr_proto_util.h>
#include <onnx/defs/schema.h>

#include <algorithm>
#include <climits>
#include <unordered_map>
#include <unordered_set>

#include "core/fail.hpp"
#include "core/numbers.hpp"
#include "format/engine_file.hpp"

namespace ferrule::detail {

namespace {

/// ONNX lets a domain be imported several times, and binds a node to the highest of the versions.
void keepHighestVersions(google::protobuf::RepeatedPtrField<pb::OperatorSetIdProto>& imports) {
  google::protobuf::RepeatedPtrField<pb::OperatorSetIdProto> given;
  imports.Swap(&given);
  std::unordered_map<std::string, pb::OperatorSetIdProto*> byDomain;
  for (const pb::OperatorSetIdProto& opset : given) {
    pb::OperatorSetIdProto*& kept = byDomain[domainOf(opset.domain())];
    if (kept == nullptr) *(kept = imports.Add()) = opset;
    kept->set_version(std::max(kept->version(), opset.version()));
  }
}

}  // namespace

void requireMessageSize(uint64_t bytes) {
  if (bytes <= INT_MAX) return;
  fail(ErrorCode::kInvalidModel,
       "it needs an ONNX message of {} bytes, and the limit is 2 GiB; larger weights must be "
       "the main graph's initializers, in external data",
       bytes);
}

pb::ModelProto readModel(const std::filesystem::path& path) {
  const InputFile file(path);
  requireMessageSize(file.size());
  return parseModel(file.readAll().view());
}

pb::ModelProto parseModel(ByteView bytes) {
  if (EngineFile::hasMagic(bytes)) fail(ErrorCode::kInvalidModel, "it is a Ferrule engine already, not an ONNX model");
  if (textOf(bytes).starts_with("version https://git-lfs")) {
    fail(ErrorCode::kInvalidModel, "it is no ONNX model but a Git LFS pointer; fetch the model with `git lfs pull`");
  }
  requireMessageSize(bytes.size());
  pb::ModelProto model;
  if (!model.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) || !model.has_graph())
    fail(ErrorCode::kInvalidModel, "it is no ONNX model, it is damaged, or it has graphs more than {} deep",
         kDeepestGraph);
  keepHighestVersions(*model.mutable_opset_import());
  for (pb::FunctionProto& function : *model.mutable_functions()) keepHighestVersions(*function.mutable_opset_import());
  return model;
}

Blob serialize(const pb::ModelProto& model) {
  const size_t size = model.ByteSizeLong();
  requireMessageSize(size);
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

const pb::OpSchema* schemaOf(const pb::NodeProto& node, const pb::ModelProto& model) {
  const int64_t opset = std::clamp<int64_t>(opsetOf(model, node.domain()).value_or(INT_MAX), 0, INT_MAX);
  return pb::OpSchemaRegistry::Schema(node.op_type(), static_cast<int>(opset), domainOf(node.domain()));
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

void forEachSubgraph(const pb::NodeProto& node, const std::function<void(const pb::GraphProto&)>& visit) {
  forEachSubgraph(const_cast<pb::NodeProto&>(node), std::function<void(pb::GraphProto&)>(visit));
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

pb::TypeProto withoutShapes(pb::TypeProto type) {
  for (pb::TypeProto* inner = &type; inner != nullptr;) {
    if (inner->has_tensor_type()) inner->mutable_tensor_type()->clear_shape();
    if (inner->has_sequence_type()) {
      inner = inner->mutable_sequence_type()->mutable_elem_type();
    } else if (inner->has_optional_type()) {
      inner = inner->mutable_optional_type()->mutable_elem_type();
    } else {
      inner = inner->has_map_type() ? inner->mutable_map_type()->mutable_value_type() : nullptr;
    }
  }
  return type;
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

FieldValue listOf(const Tensor& tensor) {
  std::vector<int64_t> integers;
  std::vector<float> reals;
  for (size_t i = 0; i < tensor.count(); ++i) {
    const void* element = static_cast<const std::byte*>(tensor.data()) + i * sizeOf(tensor.type());
    isFloat(tensor.type()) ? reals.push_back(static_cast<float>(readReal(element, tensor.type())))
                           : integers.push_back(readInteger(element, tensor.type()));
  }
  return isFloat(tensor.type()) ? FieldValue(reals) : FieldValue(integers);
}

FieldValue fieldOf(const pb::AttributeProto& attribute) {
  using Attribute = pb::AttributeProto;
  if (attribute.type() == Attribute::INT) return attribute.i();
  if (attribute.type() == Attribute::FLOAT) return attribute.f();
  if (attribute.type() == Attribute::STRING) return attribute.s();
  if (attribute.type() == Attribute::INTS)
    return std::vector<int64_t>(attribute.ints().begin(), attribute.ints().end());
  if (attribute.type() == Attribute::FLOATS)
    return std::vector<float>(attribute.floats().begin(), attribute.floats().end());
  if (const Tensor tensor = readTensorProto(attribute.t())) return listOf(tensor);
  fail(ErrorCode::kInvalidModel, "attribute {:?} is of a kind that no field has", attribute.name());
}

std::optional<pb::TensorProto> takeConstant(pb::NodeProto& node) {
  if (node.op_type() != "Constant" || !domainOf(node.domain()).empty() || node.attribute_size() != 1 ||
      node.output_size() != 1) {
    return std::nullopt;
  }
  pb::AttributeProto& value = *node.mutable_attribute(0);
  pb::TensorProto tensor;
  if (value.name() == "value") {
    if (fromOnnx(value.t().data_type()) == DataType::kNone) return std::nullopt;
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
    return std::nullopt;
  }
  tensor.set_name(node.output(0));
  return tensor;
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
