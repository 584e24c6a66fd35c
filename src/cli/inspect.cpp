#include <fmt/ranges.h>
#include <ferrule/inspect.hpp>

#include "cli/commands.hpp"
#include "cli/report.hpp"

namespace ferrule::cli {
namespace {

template <class Items, class Convert>
Json arrayOf(const Items& items, const Convert& convert) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(convert(item));
  return array;
}

Json nodeJson(const NodeInfo& node) {
  Json fields = Json::object();
  for (const auto& [name, value] : node.fields) fields[name] = toJson(value);
  const auto launchJson = [](const LaunchInfo& launch) {
    return Json{
        {"kernel", launch.kernel}, {"grid", launch.grid}, {"block", launch.block}, {"shared_mem", launch.sharedMem}};
  };
  return {{"name", node.name},
          {"op", node.op},
          {"version", node.version},
          {"library", node.library},
          {"tactic", node.tactic},
          {"fields", fields},
          {"outputs", node.outputShapes},
          {"workspace", node.workspace},
          {"launches", arrayOf(node.launches, launchJson)}};
}

Json targetJson(const TargetInfo& target) {
  const auto stepJson = [](const StepInfo& step) {
    return Json{{"kind", step.kind},
                {"name", step.name},
                {"device", step.device},
                {"nodes", arrayOf(step.nodes, nodeJson)},
                {"delegated_ops", step.delegatedOps}};
  };
  const auto bufferJson = [](const BufferInfo& buffer) {
    return Json{{"device", buffer.device}, {"typical_bytes", buffer.typicalBytes}, {"tensors", buffer.tensors}};
  };
  const auto kernelJson = [](const KernelInfo& kernel) {
    return Json{{"name", kernel.name},
                {"forms", kernel.forms},
                {"architecture", kernel.architecture},
                {"oldest_driver", kernel.oldestDriver},
                {"binary_offset", kernel.binaryOffset},
                {"binary_bytes", kernel.binaryBytes}};
  };
  return {{"name", target.name},
          {"config", jsonOf(configFromJson(target.config))},
          {"needs", target.needs},
          {"device", target.device},
          {"steps", arrayOf(target.steps, stepJson)},
          {"buffers", arrayOf(target.buffers, bufferJson)},
          {"kernels", arrayOf(target.kernels, kernelJson)}};
}

void printNode(const NodeInfo& node, const std::string& indent) {
  fmt::println("{}{}: {} version {}{}, tactic {}", indent, node.name, node.op, node.version,
               node.library.empty() ? "" : " (" + node.library + ")", node.tactic);
  std::string fields;
  for (const auto& [name, value] : node.fields) fields += fmt::format(" {}={}", name, toText(value));
  if (!fields.empty()) fmt::println("{}  fields:{}", indent, fields);
  for (const auto& [name, dims] : node.outputShapes)
    fmt::println("{}  output {}: [{}]", indent, name, fmt::join(dims, ", "));
  if (node.workspace != "0") fmt::println("{}  workspace: {} bytes", indent, node.workspace);
  for (const LaunchInfo& launch : node.launches) {
    fmt::println("{}  launch {}: grid ({}), block ({}), shared memory {}", indent, launch.kernel,
                 fmt::join(launch.grid, ", "), fmt::join(launch.block, ", "), launch.sharedMem);
  }
}

void printTarget(const TargetInfo& target) {
  fmt::println("\ntarget {}", target.name);
  if (!target.needs.empty()) fmt::println("  needs {}", fmt::join(target.needs, ", "));
  for (const StepInfo& step : target.steps) {
    if (step.kind == "copy" || step.kind == "share") {
      fmt::println("  {} {} to {}", step.kind, step.name, step.device);
      continue;
    }
    std::string ops;
    for (const auto& [op, count] : step.delegatedOps) ops += fmt::format("{}{} {}", ops.empty() ? "" : ", ", count, op);
    fmt::println("  on {}{}", step.device, step.kind == "delegate" ? ", delegate " + step.name + ": " + ops : "");
    for (const NodeInfo& node : step.nodes) printNode(node, "    ");
  }
  std::map<std::string, uint64_t> plannedBytes;
  for (const BufferInfo& buffer : target.buffers) {
    plannedBytes[buffer.device] += buffer.typicalBytes;
    fmt::println("  buffer on {}{}: {}", buffer.device,
                 buffer.typicalBytes > 0 ? fmt::format(", {} bytes or more", buffer.typicalBytes) : "",
                 fmt::join(buffer.tensors, ", "));
  }
  for (const auto& [device, bytes] : plannedBytes) {
    if (bytes > 0) fmt::println("  the buffers on {} take {} bytes or more in all", device, bytes);
  }
  for (const KernelInfo& kernel : target.kernels) {
    fmt::println("  kernels {}: {}{}", kernel.name, fmt::join(kernel.forms, ", "),
                 kernel.architecture.empty() ? "" : " for " + kernel.architecture);
  }
}

}  // namespace

void inspect(const std::filesystem::path& engine, bool asJson) {
  const EngineInfo info = ferrule::inspect(engine);
  if (asJson) {
    const auto specJson = [](const TensorSpec& spec) { return toJson(spec); };
    printJson({{"format_version", info.formatVersion},
               {"bytes", info.fileBytes},
               {"inputs", arrayOf(info.inputs, specJson)},
               {"outputs", arrayOf(info.outputs, specJson)},
               {"embedded_libraries", info.embeddedLibraries},
               {"targets", arrayOf(info.targets, targetJson)}});
    return;
  }
  fmt::println("{}: format version {}, {} bytes", engine.string(), info.formatVersion, info.fileBytes);
  for (const TensorSpec& spec : info.inputs) {
    const auto& range = spec.range;
    fmt::println("input  {}{}", describe(spec),
                 range && range->least != range->most
                     ? fmt::format(", from {} to {}, typically {}", toString(range->least), toString(range->most),
                                   toString(range->typical))
                     : "");
  }
  for (const TensorSpec& spec : info.outputs) fmt::println("output {}", describe(spec));
  for (const std::string& library : info.embeddedLibraries) fmt::println("embedded library {}", library);
  for (const TargetInfo& target : info.targets) printTarget(target);
}

void plugins(const std::vector<std::filesystem::path>& libraries, bool asJson) {
  std::vector<CreatorHandle> creators =
      libraries.empty() ? PluginRegistry::global().getAllCreators() : std::vector<CreatorHandle>();
  for (const auto& library : libraries) {
    PluginRegistry registry(nullptr);
    registry.loadLibraryOrThrow(library);
    std::ranges::copy(registry.getAllCreators(), std::back_inserter(creators));
  }
  const auto kindOf = [](const CreatorHandle& creator) {
    return creator->kind == CreatorKind::kOperator ? "operator" : "delegate";
  };
  if (asJson) {
    const auto fieldJson = [](const FieldSpec& field) {
      return Json{{"name", field.name},
                  {"type", typeNameOf(field.value)},
                  {"default", field.required ? Json() : toJson(field.value)}};
    };
    printJson(arrayOf(creators, [&](const CreatorHandle& creator) {
      return Json{{"namespace", creator->nameSpace}, {"name", creator->name},
                  {"version", creator->version},     {"kind", kindOf(creator)},
                  {"library", creator->library},     {"fields", arrayOf(creator->fields, fieldJson)}};
    }));
    return;
  }
  for (const CreatorHandle& creator : creators) {
    fmt::println("{} {} version {} ({})", kindOf(creator), qualifiedName(creator->nameSpace, creator->name),
                 creator->version, std::filesystem::path(creator->library).filename().string());
    for (const FieldSpec& field : creator->fields) {
      fmt::println("  {}: {}{}", field.name, typeNameOf(field.value),
                   field.required ? ", required" : " = " + toText(field.value));
    }
  }
}

}  // namespace ferrule::cli
