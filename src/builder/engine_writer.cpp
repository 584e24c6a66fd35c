#include "builder/engine_writer.hpp"

#include <algorithm>
#include <cctype>

#include "builder/onnx_inference.hpp"
#include "core/fail.hpp"
#include "format/engine_file.hpp"

namespace ferrule::detail {
namespace {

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

}  // namespace

EngineWriter::EngineWriter(const Graph& graph, const BuildOptions& options) : options_(options) {
  for (const ValueId input : graph.main.inputs) {
    format::PortT& added = description_.inputs.emplace_back(port(graph, input, "input"));
    const auto range = options.shapes.find(graph.values[input].name);
    if (range == options.shapes.end() || !added.message.empty()) continue;
    added.least.assign(range->second.least.begin(), range->second.least.end());
    added.typical.assign(range->second.typical.begin(), range->second.typical.end());
    added.most.assign(range->second.most.begin(), range->second.most.end());
  }
  for (const ValueId output : graph.main.outputs) description_.outputs.push_back(port(graph, output, "output"));
}

format::PortT EngineWriter::port(const Graph& graph, ValueId id, const char* role) {
  const bool isMessage = graph.values[id].type() == DataType::kNone;
  Dims dims = isMessage ? std::vector<int64_t>{-1} : graph.dimsOf(id);
  // A likely rank tells a reader what to expect, and promises no size.
  const Dims& likely = graph.values[id].likelyDims;
  if (!dims && likely && !likely->empty() && likely->size() <= kMaxRank) dims.emplace(likely->size(), -1);
  format::PortT result;
  result.value = value(graph, id);
  result.ranked = dims.has_value();
  result.most = dims.value_or(std::vector<int64_t>());
  if (isMessage) result.message = notationOf(typeProtoOf(graph, id, Case::kAny));
  if (result.most.size() > kMaxRank) {
    fail(ErrorCode::kInvalidModel, "{} {:?} has {} axes; the limit is {}", role, graph.values[id].name,
         result.most.size(), kMaxRank);
  }
  for (const int64_t dim : result.most) result.least.push_back(std::max<int64_t>(dim, 0));
  return result;
}

int32_t EngineWriter::value(const Graph& graph, ValueId id) {
  if (id < 0) return -1;
  const Value& described = graph.values[id];
  const auto [entry, isNew] = values_.try_emplace(described.name);
  if (!isNew) return entry->second;
  const DataType type = described.type() != DataType::kNone ? described.type() : DataType::kUInt8;
  entry->second = unusedValue(described.name, static_cast<int32_t>(type));
  format::ValueT& added = description_.values.back();
  if (__builtin_mul_overflow(graph.countOf(id, Case::kLikely).value_or(0), sizeOf(type), &added.typical_bytes))
    added.typical_bytes = 0;
  if (const Tensor& constant = described.constant) {
    added.constant = segment({{constant.owner(), constant.data()}, constant.byteSize()});
    added.shape.assign(constant.shape().begin(), constant.shape().end());
  }
  return entry->second;
}

int32_t EngineWriter::unusedValue(const std::string& name, int32_t type) {
  format::ValueT& added = description_.values.emplace_back();
  added.name = name;
  added.type = type;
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
