#include "format/engine_file.hpp"

#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/fail.hpp"
#include "format/migration.hpp"
#include "format/plan.hpp"
#include "format/verifier.hpp"

namespace ferrule::detail {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kMostTargets = 256;
constexpr size_t kMostNeeds = 64;
constexpr size_t kMostExpansion = 256;
constexpr std::string_view kMagic("FERRULE\0", 8);

struct Header {
  std::array<char, 8> magic{};
  uint32_t version = 0;
  uint32_t reserved = 0;
  uint64_t fileSize = 0;
  uint64_t descriptionSize = 0;
  std::array<uint64_t, 3> padding{};
  uint64_t checksum = 0;
};
static_assert(sizeof(Header) == kAlignment && std::endian::native == std::endian::little);

size_t aligned(size_t size) {
  return (size + kAlignment - 1) / kAlignment * kAlignment;
}

/// Covers every byte but its own.
uint64_t checksumOf(ByteView file) {
  return XXH3_64bits_withSeed(file.data() + sizeof(Header), file.size() - sizeof(Header),
                              XXH3_64bits(file.data(), offsetof(Header, checksum)));
}

void expect(bool holds, const char* what) {
  if (!holds) fail(ErrorCode::kInvalidEngine, "it is damaged: {}", what);
}

template <class Items>
bool isWithin(int32_t index, const Items& items, int32_t least = 0) {
  return index >= least && index < std::ssize(items);
}

template <class Items>
bool allWithin(const std::vector<int32_t>& indices, const Items& items, int32_t least = 0) {
  return std::ranges::all_of(indices, [&](int32_t i) { return isWithin(i, items, least); });
}

/// Roughly, the bytes that a plan gives each of its nodes to copy or print.
size_t weightOf(const Plan& plan) {
  const format::TacticT& tactic = plan.tactics[0];
  size_t bytes = plan.formulas.size() + tactic.name.size();
  for (const auto& input : plan.inputs) bytes += input.name.size();
  for (const auto& output : plan.outputs) bytes += output.name.size();
  for (const auto& launch : tactic.launches) bytes += sizeof launch + launch.kernel.size() + launch.args.size();
  for (const std::string& fault : plan.faults) bytes += 1 + fault.size();
  return bytes;
}

/// Whoever loads or shows an engine goes through a name, a plan or a part's model once for each index that leads to it.
void requireProportion(const format::EngineT& description, size_t fileSize) {
  if (description.targets.size() > kMostTargets)
    fail(ErrorCode::kInvalidEngine, "it has {} targets; the limit is {}", description.targets.size(), kMostTargets);
  size_t left = kMostExpansion * fileSize;
  const auto spend = [&](size_t bytes) {
    if (bytes > left) fail(ErrorCode::kInvalidEngine, "it repeats its parts to over {} times its size", kMostExpansion);
    left -= bytes;
  };
  const auto spendOnName = [&](int32_t value) { spend(description.values[value].name.size()); };
  for (const auto* ports : {&description.inputs, &description.outputs}) {
    for (const format::PortT& port : *ports) spendOnName(port.value);
  }
  for (const auto& target : description.targets) {
    expect(target->needs.size() <= kMostNeeds, "a target has too many needs");
    std::vector<size_t> planBytes(target->plans.size());
    std::ranges::transform(target->plans, planBytes.begin(), weightOf);
    const auto spendOnNode = [&](const auto& node) {
      const format::PluginT& plugin = target->plugins[node->plugin];
      spend(plugin.name_space.size() + plugin.name.size() + plugin.version.size() + plugin.library.size());
      spend(planBytes[node->plan]);
    };
    for (const auto& step : target->steps) {
      if (step->node) spendOnNode(step->node);
      if (!step->part) continue;
      spend(description.segments[step->part->model].size());
      for (const auto& guest : step->part->guests) std::ranges::for_each(guest->nodes, spendOnNode);
      for (const auto* values : {&step->part->inputs, &step->part->outputs, &step->part->weights})
        std::ranges::for_each(*values, spendOnName);
    }
  }
}

Header checkedHeader(ByteView start, uint64_t fileSize) {
  if (!EngineFile::hasMagic(start)) {
    fail(ErrorCode::kInvalidEngine, "it is no Ferrule engine; an ONNX model must be built into one first");
  }
  Header header;
  expect(start.size() >= sizeof header, "it is cut short");
  std::memcpy(&header, start.data(), sizeof header);
  if (header.version < 1 || header.version > EngineFile::kVersion) {
    fail(ErrorCode::kInvalidEngine, "it has format version {}, and this Ferrule reads versions 1 to {}", header.version,
         EngineFile::kVersion);
  }
  if (header.fileSize != fileSize) {
    fail(ErrorCode::kInvalidEngine, "it is damaged: it has {} bytes, and should have {}", fileSize, header.fileSize);
  }
  return header;
}

}  // namespace

bool EngineFile::hasMagic(ByteView start) {
  return textOf(start).starts_with(kMagic);
}

EngineFile EngineFile::read(const std::filesystem::path& path) {
  const InputFile file(path);
  checkedHeader(file.readStart(sizeof(Header)).view(), file.size());
  return EngineFile(file.readAll());
}

Blob EngineFile::write(format::EngineT& description, const std::vector<Blob>& segments) {
  size_t dataSize = 0;
  description.segments.clear();
  for (const Blob& segment : segments) {
    description.segments.emplace_back(dataSize, segment.size);
    dataSize += aligned(segment.size);
  }
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(format::Engine::Pack(builder, &description));

  const size_t dataStart = sizeof(Header) + aligned(builder.GetSize());
  Header header{.version = kVersion, .fileSize = dataStart + dataSize, .descriptionSize = builder.GetSize()};
  std::ranges::copy(kMagic, header.magic.begin());
  Blob file = Blob::allocate(header.fileSize);
  std::byte* end = file.data();
  const auto append = [&](const void* data, size_t size) {
    end = std::fill_n(std::copy_n(static_cast<const std::byte*>(data), size, end), aligned(size) - size, std::byte());
  };
  append(&header, sizeof header);
  append(builder.GetBufferPointer(), builder.GetSize());
  for (const Blob& segment : segments) append(segment.data(), segment.size);
  header.checksum = checksumOf(file.view());
  std::memcpy(file.data(), &header, sizeof header);
  return file;
}

EngineFile::EngineFile(Blob bytes) : bytes_(std::move(bytes)) {
  const Header header = checkedHeader(bytes_.view(), bytes_.size);
  expect(header.checksum == checksumOf(bytes_.view()), "its checksum is wrong");
  const ByteView body = bytes_.view().subspan(sizeof header);
  expect(header.descriptionSize < FLATBUFFERS_MAX_BUFFER_SIZE && aligned(header.descriptionSize) <= body.size(),
         "its description lies outside it");
  data_ = body.subspan(aligned(header.descriptionSize));

  expect(isSoundDescription(body.first(header.descriptionSize)), "its description cannot be read");
  format::GetEngine(body.data())->UnPackTo(&description_);
  version_ = header.version;
  migrate(description_, version_);
  try {
    verifyDescription();
    requireProportion(description_, bytes_.size);
  } catch (const Error& error) {
    fail(ErrorCode::kInvalidEngine, "{}", error.what());
  }
}

void EngineFile::verifyDescription() const {
  const auto& values = description_.values;
  const auto& segments = description_.segments;
  for (const format::Segment& each : segments) {
    expect(
        each.offset() % kAlignment == 0 && each.offset() <= data_.size() && each.size() <= data_.size() - each.offset(),
        "a segment lies outside it");
  }
  for (const format::ValueT& value : values) {
    expect(fromOnnx(value.type) != DataType::kNone && isWithin(value.constant, segments, -1), "a tensor is invalid");
    expect(value.constant < 0 || byteSizeOf(fromOnnx(value.type), Shape(value.shape)) == segment(value.constant).size(),
           "a constant has the wrong size");
  }
  for (const auto* ports : {&description_.inputs, &description_.outputs}) {
    for (const format::PortT& port : *ports) {
      expect(isWithin(port.value, values) && port.least.size() == port.most.size() && port.most.size() <= kMaxRank &&
                 (port.typical.empty() || port.typical.size() == port.most.size()),
             "an input or output is invalid");
    }
  }
  for (const format::LibraryT& library : description_.libraries)
    expect(isWithin(library.image, segments), "a library is missing");
  expect(!description_.targets.empty(), "it has no target");
  for (const auto& target : description_.targets) {
    for (const auto& module : target->modules) expect(isWithin(module.binary, segments, -1), "a kernel is missing");
    for (const Plan& plan : target->plans) {
      expect(plan.tactics.size() == 1, "a plan is invalid");
      validate(plan);
    }
    for (const auto& step : target->steps) {
      expect(!step->node != !step->part, "a step is neither a node nor a part");
      step->node ? verifyNode(*step->node, *target) : verifyPart(*step->part, *target);
    }
  }
}

void EngineFile::verifyNode(const format::NodeT& node, const format::TargetT& target) const {
  expect(allWithin(node.inputs, description_.values, -1) && allWithin(node.outputs, description_.values) &&
             isWithin(node.kernels, target.modules, -1) && isWithin(node.plugin, target.plugins) &&
             isWithin(node.plan, target.plans),
         "a node is invalid");
  expect(!node.on_device || target.device != "cpu://", "a node is on a device that its target lacks");
  expect(!node.early || !node.on_device, "arithmetic on shapes is on a device");
  expect(node.inputs.size() == target.plans[node.plan].inputs.size(), "a node does not fit its plan");
  requireFit(node, target.plans[node.plan]);
  const auto hasItsRank = [&](int32_t index, const format::PlanInputT& input) {
    const bool isConstant = index >= 0 && description_.values[index].constant >= 0;
    return !isConstant || input.scalar_type != 0 || std::ssize(description_.values[index].shape) == input.rank;
  };
  expect(std::ranges::equal(node.inputs, target.plans[node.plan].inputs, hasItsRank), "a constant has the wrong rank");
}

void EngineFile::verifyPart(const format::PartT& part, const format::TargetT& target) const {
  const auto& values = description_.values;
  expect(isWithin(part.model, description_.segments) && allWithin(part.inputs, values) &&
             allWithin(part.outputs, values) && allWithin(part.weights, values) &&
             std::ranges::all_of(part.weights, [&](int32_t weight) { return values[weight].constant >= 0; }),
         "a delegated part is invalid");
  for (const auto& guest : part.guests) {
    expect(allWithin(guest->inputs, values) && allWithin(guest->outputs, values), "a guest is invalid");
    for (const auto& node : guest->nodes) verifyNode(*node, target);
  }
  expect(!part.on_device || target.device.starts_with("cuda://"), "a delegated part is on a device that is no GPU");
}

void EngineFile::requireFit(const format::NodeT& node, const Plan& plan) const {
  const auto fits = [&](int32_t value, const auto& declared) {
    return declared.type == (value < 0 ? 0 : description_.values[value].type);
  };
  // A later version of the operator may have more optional inputs.
  std::vector<int32_t> inputs = node.inputs;
  inputs.resize(std::max(inputs.size(), plan.inputs.size()), -1);
  if (!std::ranges::equal(inputs, plan.inputs, fits) || !std::ranges::equal(node.outputs, plan.outputs, fits)) {
    fail(ErrorCode::kPlugin, "the operator has other inputs or outputs than the engine was built with");
  }
}

ByteView EngineFile::segment(int32_t index) const {
  return data_.subspan(description_.segments[index].offset(), description_.segments[index].size());
}

Tensor EngineFile::constant(int32_t value) const {
  if (value < 0 || description_.values[value].constant < 0) return {};
  const format::ValueT& stored = description_.values[value];
  return {segment(stored.constant).data(), fromOnnx(stored.type), Shape(stored.shape), kHost, bytes_.owner};
}

std::vector<TensorSpec> EngineFile::specs(const std::vector<format::PortT>& ports) const {
  std::vector<TensorSpec> result;
  for (const format::PortT& port : ports) {
    const format::ValueT& value = description_.values[port.value];
    Shape shape(port.most);
    for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = port.least[axis] == shape[axis] ? shape[axis] : -1;
    result.push_back({value.name, fromOnnx(value.type), port.ranked ? std::optional(shape) : std::nullopt});
    result.back().message = port.message;
    if (!port.typical.empty()) result.back().range = {Shape(port.least), Shape(port.typical), Shape(port.most)};
  }
  return result;
}

transport::KernelCode EngineFile::kernelCode(const format::ModuleT& module) const {
  const std::string binary(module.binary < 0 ? "" : textOf(segment(module.binary)));
  return {module.name, module.source, module.ptx, binary, module.architecture, module.oldest_driver};
}

bool EngineFile::isIntact() const {
  return checkedHeader(bytes_.view(), bytes_.size).checksum == checksumOf(bytes_.view());
}

}  // namespace ferrule::detail
