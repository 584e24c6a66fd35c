/// Small helpers over ONNX's messages.
#pragma once

#include <onnx/onnx_pb.h>
#include <ferrule/fields.hpp>
#include <ferrule/tensor.hpp>

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/files.hpp"

namespace onnx {
class OpSchema;
}

namespace ferrule::detail {

namespace pb = ::onnx;

/// -1 for each dimension that is not known; absent where even the rank is not.
using Dims = std::optional<std::vector<int64_t>>;

/// How deep graphs may stand in nodes. It is about what protobuf's parser takes.
inline constexpr int kDeepestGraph = 30;

/// Throws past protobuf's 2 GiB.
void requireMessageSize(uint64_t bytes);
/// These throw, with the cause, for what is no model.
pb::ModelProto readModel(const std::filesystem::path& path);
pb::ModelProto parseModel(ByteView bytes);
/// The same message always gives the same bytes. Throws past protobuf's 2 GB.
Blob serialize(const pb::ModelProto& model);

/// "ai.onnx" is the empty domain.
std::string domainOf(const std::string& domain);
std::optional<int64_t> opsetOf(const pb::ModelProto& model, const std::string& domain);
/// Null for a node that ONNX does not define.
const pb::OpSchema* schemaOf(const pb::NodeProto& node, const pb::ModelProto& model);
/// Leaves a domain that is imported already at its version.
void importOpset(pb::ModelProto& model, const std::string& domain, int64_t version = 1);

/// Visits the graphs in a node's attributes.
void forEachSubgraph(pb::NodeProto& node, const std::function<void(pb::GraphProto&)>& visit);
void forEachSubgraph(const pb::NodeProto& node, const std::function<void(const pb::GraphProto&)>& visit);
/// Visits every node at any depth, each before those inside it.
void forEachNode(pb::GraphProto& graph, const std::function<void(pb::NodeProto&)>& visit);

/// The names that a graph's inputs, initializers and nodes define.
std::vector<std::string> namesDefinedIn(const pb::GraphProto& graph);

/// Old exporters list the weights as inputs too. They are constants, and runtimes optimize them only as such.
void dropInitializersFromInputs(pb::ModelProto& model);

/// kNone for what is no tensor, or has a type that Ferrule lacks.
DataType typeOf(const pb::TypeProto& type);
Dims dimsOf(const pb::TypeProto& type);
/// The same type, without the shapes of the tensors in it.
pb::TypeProto withoutShapes(pb::TypeProto type);
pb::ValueInfoProto makeValueInfo(const std::string& name, DataType type, const Dims& dims = {});

pb::TensorProto makeTensorProto(const std::string& name, const Tensor& dense);
void setAttribute(pb::NodeProto& node, const std::string& name, const FieldValue& value);
/// A tensor's numbers.
FieldValue listOf(const Tensor& tensor);
/// Throws for a kind of attribute that no field has.
FieldValue fieldOf(const pb::AttributeProto& attribute);
/// Moves a Constant node's value out of it. Absent for any other node, and for the kinds that only a delegate can run.
std::optional<pb::TensorProto> takeConstant(pb::NodeProto& node);

/// The path of a model, beside which its external data is; absent for one that came as bytes, which can have none.
using ModelPath = std::optional<std::filesystem::path>;

/// Absent for a type or rank that Ferrule lacks.
Tensor readTensorProto(const pb::TensorProto& proto, const ModelPath& path = {});

/// Moves a tensor's external data, if it has any, into the message.
void inlineExternalData(pb::TensorProto& proto, const ModelPath& path);
/// Visits every tensor in the model but, unless `withInitializers`, the main graph's dense initializers.
void forEachTensor(pb::ModelProto& model, bool withInitializers, const std::function<void(pb::TensorProto&)>& visit);

}  // namespace ferrule::detail
