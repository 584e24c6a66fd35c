#include <ferrule/onnx.hpp>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "builder/proto.hpp"
#include "core/fail.hpp"

namespace ferrule {
namespace detail {
namespace {

namespace fs = std::filesystem;

uint64_t parseSize(const pb::StringStringEntryProto& entry) {
  uint64_t size = 0;
  const char* end = entry.value().data() + entry.value().size();
  const auto [stop, error] = std::from_chars(entry.value().data(), end, size);
  if (stop != end || error != std::errc()) fail(ErrorCode::kInvalidModel, "its {} is {:?}", entry.key(), entry.value());
  return size;
}

/// The file must really be in or below the model's folder. Where the model is a link, as in a model hub's cache, the
/// folder that it leads to counts too.
fs::path resolveBeside(const fs::path& model, const fs::path& location) {
  const fs::path folder = fs::canonical(fs::absolute(model).parent_path());
  const fs::path file = fs::weakly_canonical(folder / location);
  const auto holdsFile = [&](const fs::path& root) { return std::ranges::mismatch(root, file).in1 == root.end(); };
  const bool climbs = location.is_absolute() || location.lexically_normal().native().starts_with("../");
  if (!climbs && location.native().find('\0') == std::string::npos &&
      (holdsFile(folder) || holdsFile(fs::canonical(model).parent_path()))) {
    return file;
  }
  fail(ErrorCode::kInvalidModel, "{:?} leads outside the model's folder", location.native());
}

/// The bytes of a tensor whose type Ferrule lacks, where ONNX gives that type a size.
std::optional<uint64_t> foreignSizeOf(const pb::TensorProto& proto) {
  const std::string type = pb::TensorProto::DataType_Name(proto.data_type());
  const size_t digits = type.find_first_of("123456789");
  if (digits == std::string::npos || proto.dims_size() > FERRULE_MAX_RANK) return std::nullopt;
  const uint64_t bits = std::stoi(type.substr(digits));  // As in FLOAT8E5M2, INT4 and COMPLEX64.
  const uint64_t count = byteSizeOf(DataType::kUInt8, Shape(std::span(proto.dims().data(), proto.dims_size())));
  return count / 8 * bits + (count % 8 * bits + 7) / 8;
}

/// `wanted` is the tensor's size, where that is known.
Blob readExternalData(const pb::TensorProto& proto, const ModelPath& path, std::optional<uint64_t> wanted) try {
  if (!path) fail(ErrorCode::kInvalidModel, "only a model that is given by its path can have any");
  std::string location;
  uint64_t offset = 0;
  std::optional<uint64_t> length;
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = parseSize(entry);
    // Writers that do not know the length give 0.
    if (entry.key() == "length" && parseSize(entry) != 0) length = parseSize(entry);
  }
  const InputFile file(resolveBeside(*path, location));
  if (wanted && length && *wanted != *length)
    fail(ErrorCode::kInvalidModel, "its length is {}, but the tensor has {} bytes", *length, *wanted);
  return file.read(offset, wanted.value_or(length.value_or(file.size() - offset)));
} catch (...) {
  rethrowWith(ErrorCode::kInvalidModel, "the external data of tensor \"" + proto.name() + "\"");
}

/// Each number of a typed field holds one element in its low bytes.
template <class Numbers>
Blob narrow(const Numbers& numbers, size_t elementBytes) {
  Blob bytes = Blob::allocate(numbers.size() * elementBytes);
  for (int i = 0; i < numbers.size(); ++i)
    std::memcpy(bytes.data() + i * elementBytes, numbers.data() + i, elementBytes);
  return bytes;
}

Blob readInlineData(const pb::TensorProto& proto, DataType type) {
  if (proto.has_raw_data()) return Blob::copyOf(bytesOf(proto.raw_data()));
  if (type == DataType::kFloat32) return narrow(proto.float_data(), sizeOf(type));
  if (type == DataType::kFloat64) return narrow(proto.double_data(), sizeOf(type));
  if (type == DataType::kInt64) return narrow(proto.int64_data(), sizeOf(type));
  if (type == DataType::kUInt32 || type == DataType::kUInt64) return narrow(proto.uint64_data(), sizeOf(type));
  return narrow(proto.int32_data(), sizeOf(type));
}

using TensorVisitor = std::function<void(pb::TensorProto&)>;

void visitSparse(pb::SparseTensorProto& sparse, const TensorVisitor& visit) {
  visit(*sparse.mutable_values());
  visit(*sparse.mutable_indices());
}

void visitGraph(pb::GraphProto& graph, bool withInitializers, const TensorVisitor& visit);

void visitNode(pb::NodeProto& node, const TensorVisitor& visit) {
  for (pb::AttributeProto& attribute : *node.mutable_attribute()) {
    if (attribute.has_t()) visit(*attribute.mutable_t());
    if (attribute.has_sparse_tensor()) visitSparse(*attribute.mutable_sparse_tensor(), visit);
    for (pb::TensorProto& tensor : *attribute.mutable_tensors()) visit(tensor);
  }
  forEachSubgraph(node, [&](pb::GraphProto& graph) { visitGraph(graph, true, visit); });
}

void visitGraph(pb::GraphProto& graph, bool withInitializers, const TensorVisitor& visit) {
  for (int i = 0; withInitializers && i < graph.initializer_size(); ++i) visit(*graph.mutable_initializer(i));
  for (auto& sparse : *graph.mutable_sparse_initializer()) visitSparse(sparse, visit);
  for (pb::NodeProto& node : *graph.mutable_node()) visitNode(node, visit);
}

}  // namespace

Tensor readTensorProto(const pb::TensorProto& proto, const ModelPath& path) {
  const DataType type = fromOnnx(proto.data_type());
  if (type == DataType::kNone || proto.dims_size() > FERRULE_MAX_RANK) return {};
  const Shape shape(std::span(proto.dims().data(), proto.dims_size()));
  const size_t expected = byteSizeOf(type, shape);
  const bool isExternal = proto.data_location() == pb::TensorProto::EXTERNAL;
  const Blob bytes = isExternal ? readExternalData(proto, path, expected) : readInlineData(proto, type);
  if (bytes.size != expected) {
    fail(ErrorCode::kInvalidModel, "tensor {:?} is {} {}, which is {} bytes, but it has {}", proto.name(), nameOf(type),
         toString(shape), expected, bytes.size);
  }
  return {bytes.data(), type, shape, kHost, bytes.owner};
}

void inlineExternalData(pb::TensorProto& proto, const ModelPath& path) {
  if (proto.data_location() != pb::TensorProto::EXTERNAL) return;
  const Tensor known = readTensorProto(proto, path);
  const Blob bytes =
      known ? Blob{known.owner(), known.byteSize()} : readExternalData(proto, path, foreignSizeOf(proto));
  proto.set_raw_data(textOf(bytes.view()));
  proto.clear_external_data();
  proto.clear_data_location();
}

void forEachTensor(pb::ModelProto& model, bool withInitializers, const TensorVisitor& visit) {
  visitGraph(*model.mutable_graph(), withInitializers, visit);
  for (pb::FunctionProto& function : *model.mutable_functions()) {
    for (pb::NodeProto& node : *function.mutable_node()) visitNode(node, visit);
  }
}

}  // namespace detail

Tensor onnx::readTensor(const std::filesystem::path& path) {
  const detail::InputFile file(path);
  detail::pb::TensorProto proto;
  try {
    const detail::Blob bytes = file.readAll(INT32_MAX);
    Tensor tensor = proto.ParseFromString(detail::textOf(bytes.view())) ? detail::readTensorProto(proto) : Tensor();
    if (!tensor) detail::fail(ErrorCode::kInvalidArgument, "it is no ONNX tensor of a type that Ferrule has");
    return tensor;
  } catch (...) {
    detail::rethrowWith(ErrorCode::kInvalidArgument, "cannot read " + path.string());
  }
}

}  // namespace ferrule
