#include "builder/engine_writer.hpp"

#include <algorithm>
#include <cctype>

#include "core/fail.hpp"
#include "format/engine_file.hpp"

namespace ferrule::detail {
namespace {

const pb::TypeProto& typeIn(const Analysis::Types& types, const std::string& name) {
  const auto found = types.find(name);
  return found != types.end() ? found->second : pb::TypeProto::default_instance();
}

int64_t knownBytes(const pb::TypeProto& type) {
  auto bytes = static_cast<int64_t>(sizeOf(typeOf(type)));
  for (const int64_t dim : dimsOf(type).value_or(std::vector<int64_t>{-1})) {
    if (dim < 0 || __builtin_mul_overflow(bytes, dim, &bytes)) return 0;
  }
  return bytes;
}

std::string notationOf(int32_t element) {
  std::string name = pb::TensorProto::DataType_Name(element);
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return name;
}

/// As ONNX's operators' documentation writes a type.
std::string notationOf(const pb::TypeProto& type) {
  if (type.has_tensor_type()) return "tensor(" + notationOf(type.tensor_type().elem_type()) + ")";
  if (type.has_sequence_type()) return "seq(" + notationOf(type.sequence_type().elem_type()) + ")";
  if (type.has_optional_type()) return "optional(" + notationOf(type.optional_type().elem_type()) + ")";
  if (!type.has_map_type()) fail(ErrorCode::kInvalidModel, "an input or output is sparse or opaque");
  return "map(" + notationOf(type.map_type().key_type()) + "," + notationOf(type.map_type().value_type()) + ")";
}

/// The model's word counts for a dimension that inference neither knows nor ties to an input's.
std::vector<int64_t> withDeclaredDims(const pb::TypeProto& inferred, const pb::TypeProto& declared,
                                      const pb::GraphProto& graph) {
  std::vector<int64_t> dims = dimsOf(inferred).value();
  const std::vector<int64_t> promised = dimsOf(declared).value_or(dims);
  for (int axis = 0; promised.size() == dims.size() && axis < std::ssize(dims); ++axis) {
    if (dims[axis] >= 0 || promised[axis] < 0) continue;
    const std::string& symbol = inferred.tensor_type().shape().dim(axis).dim_param();
    const auto hasSymbol = [&](const pb::ValueInfoProto& input) {
      return std::ranges::any_of(input.type().tensor_type().shape().dim(),
                                 [&](const auto& dim) { return dim.dim_param() == symbol; });
    };
    if (symbol.empty() || std::ranges::none_of(graph.input(), hasSymbol)) dims[axis] = promised[axis];
  }
  return dims;
}

}  // namespace

EngineWriter::EngineWriter(const ImportedModel& model, const Analysis& analysis, const BuildOptions& options)
    : model_(model), analysis_(analysis), options_(options) {
  for (const auto& input : model.proto.graph().input()) {
    format::PortT& added = description_.inputs.emplace_back(port(input, "input"));
    const auto range = options.shapes.find(input.name());
    if (range == options.shapes.end()) continue;
    added.least.assign(range->second.least.begin(), range->second.least.end());
    added.typical.assign(range->second.typical.begin(), range->second.typical.end());
    added.most.assign(range->second.most.begin(), range->second.most.end());
  }
  for (const auto& output : model.proto.graph().output()) description_.outputs.push_back(port(output, "output"));
}

format::PortT EngineWriter::port(const pb::ValueInfoProto& info, const char* role) {
  const pb::TypeProto& type = typeIn(analysis_.types, info.name());
  const Dims dims = isMessage(type) ? std::vector<int64_t>{-1} : dimsOf(type);
  if (typeOf(type) == DataType::kNone && !isMessage(type) && !model_.constants.contains(info.name()))
    fail(ErrorCode::kInvalidModel, "{} {:?} has no type", role, info.name());
  format::PortT result;
  result.value = value(info.name());
  result.ranked = dims.has_value();
  if (dims) result.most = isMessage(type) ? *dims : withDeclaredDims(type, info.type(), model_.proto.graph());
  if (isMessage(type)) result.message = notationOf(type);
  if (result.most.size() > kMaxRank) {
    fail(ErrorCode::kInvalidModel, "{} {:?} has {} axes; the limit is {}", role, info.name(), result.most.size(),
         kMaxRank);
  }
  for (const int64_t dim : result.most) result.least.push_back(std::max<int64_t>(dim, 0));
  return result;
}

int32_t EngineWriter::value(const std::string& name) {
  const auto constant = model_.constants.find(name);
  if (constant != model_.constants.end()) return value(name, constant->second.type());
  const pb::TypeProto& type = typeIn(analysis_.types, name);
  return value(name, isMessage(type) ? DataType::kUInt8 : typeOf(type));
}

int32_t EngineWriter::value(const std::string& name, DataType type) {
  if (const auto found = values_.find(name); found != values_.end()) {
    const DataType earlier = fromOnnx(description_.values[found->second].type);
    if (earlier == type) return found->second;
    fail(ErrorCode::kInvalidModel, "the model declares {:?} as {}, but it is {}", name, nameOf(earlier), nameOf(type));
  }
  const int32_t index = values_[name] = privateValue(name, type);
  format::ValueT& added = description_.values.back();
  added.typical_bytes = knownBytes(typeIn(analysis_.typicalTypes, name));
  if (const auto constant = model_.constants.find(name); constant != model_.constants.end()) {
    const Tensor& tensor = constant->second;
    added.constant = segment({tensor.owner(), tensor.byteSize()});
    added.shape.assign(tensor.shape().begin(), tensor.shape().end());
  }
  return index;
}

int32_t EngineWriter::privateValue(const std::string& name, DataType type) {
  format::ValueT& added = description_.values.emplace_back();
  added.name = name;
  added.type = static_cast<int32_t>(type);
  return static_cast<int32_t>(description_.values.size() - 1);
}

int32_t EngineWriter::segment(Blob bytes) {
  segments_.push_back(std::move(bytes));
  return static_cast<int32_t>(segments_.size() - 1);
}

std::unique_ptr<format::PluginT> EngineWriter::plugin(const Creator& creator, bool hasOnlyKernels) {
  const std::filesystem::path library = creator.library;
  if (options_.embedPlugins && library.empty() && !hasOnlyKernels) {
    fail(ErrorCode::kInvalidArgument, "{} comes from no library, so it cannot be embedded",
         qualifiedName(creator.nameSpace, creator.name));
  }
  if (options_.embedPlugins && !library.empty() && libraries_.insert(library).second &&
      std::ranges::count(installedLibraries("plugins"), library) == 0) {
    description_.libraries.push_back({{}, library.filename(), segment(InputFile(library).readAll())});
  }
  return std::make_unique<format::PluginT>(
      format::PluginT{{}, creator.nameSpace, creator.name, creator.version, library.filename()});
}

Blob EngineWriter::finish() {
  return EngineFile::write(description_, segments_);
}

}  // namespace ferrule::detail
