#include <fmt/format.h>
#include <ferrule/builder.hpp>
#include <ferrule/log.hpp>
#include <ferrule/transport.hpp>

#include <algorithm>

#include "builder/target_writer.hpp"
#include "core/fail.hpp"
#include "engine/loaded_engine.hpp"

namespace ferrule {
namespace detail {
namespace {

constexpr const char* kPluginHint = "\n  pass its library with --plugin (plugins=[...])";

class Builder {
 public:
  Builder(pb::ModelProto proto, const std::optional<std::filesystem::path>& folder, const BuildOptions& options)
      : options_(options),
        registry_(makeRegistry(options.runtime)),
        model_(importModel(std::move(proto), folder, registry_->getVisibleCreators(CreatorKind::kOperator))) {
    applyShapeRanges(*model_.proto.mutable_graph(), options.shapes);
    analysis_ = analyze(model_, *registry_, options.shapes);
    auto delegates = registry_->getAllCreators(CreatorKind::kDelegate);
    if (delegates.empty()) delegates = registry_->getVisibleCreators(CreatorKind::kDelegate);
    if (!delegates.empty()) delegate_ = delegates[0];
  }

  Engine build() try {
    std::vector<std::shared_ptr<transport::Device>> devices;
    for (const std::string& target : options_.targets) {
      const auto device = openTarget(target);
      if (std::ranges::count(devices, device) == 0) devices.push_back(device);
    }
    if (devices.empty()) fail(ErrorCode::kInvalidArgument, "there is no target to build for");

    EngineWriter writer(model_, analysis_, options_);
    for (const auto& device : devices) {
      TargetWriter target(model_, analysis_, writer, *device, delegate_, options_.runtime.threads);
      writer.addTarget(target.write(stagesFor(*device)));
    }
    const auto file = std::make_shared<const EngineFile>(writer.finish());

    // Loading a target is the proof that its delegate and its kernels accept it.
    std::shared_ptr<LoadedEngine> loaded;
    for (auto device = devices.rbegin(); device != devices.rend(); ++device) {
      loaded.reset();
      loaded = std::make_shared<LoadedEngine>(file, registry_, LoadOptions{options_.runtime, (*device)->info().uri});
    }
    return Engine(loaded);
  } catch (const Error& error) {
    blameUntakenNode(error);
    throw;
  }

 private:
  std::vector<Stage> stagesFor(const transport::Device& device) const {
    const pb::GraphProto& graph = model_.proto.graph();
    auto stages = partition(graph, analysis_, device);
    const bool isCut = stages.has_value();
    if (!stages) stages = partition(graph, analysis_, transport::hostDevice());

    std::map<std::string, int> onCpu;
    for (const Stage& stage : stages.value()) {
      for (const pb::NodeProto* node : stage.nodes) {
        const Match& match = analysis_.matches.at(node->name());
        if (!runsOn(match, device) && (!options_.fallback || (!delegate_ && stage.isDelegated))) {
          fail(ErrorCode::kNotFound, "{}\n  {}", explain(*node, device),
               options_.fallback ? "no delegate is registered either" : "fallback is off, so nothing else may run it");
        }
        if (!stage.onDevice) ++onCpu[node->op_type()];
      }
    }
    if (&device != &transport::hostDevice() && !onCpu.empty()) {
      std::string nodes;
      for (const auto& [op, count] : onCpu) nodes += fmt::format("{}{} {}", nodes.empty() ? "" : ", ", count, op);
      log(LogLevel::kWarning,
          fmt::format("for {}, these nodes stay on the CPU{}: {}", device.info().uri,
                      isCut ? "" : ", since a value between the two is no tensor of a known type", nodes));
    }
    return stages.value();
  }

  std::string explain(const pb::NodeProto& node, const transport::Device& device) const {
    const Match& match = analysis_.matches.at(node.name());
    if (!match.definition)
      return whyNotTaken(node, match, *registry_) + (match.hasCreator || match.isStandard ? "" : kPluginHint);
    return labelOf(node.name(), domainOf(node.domain()), node.op_type()) + " has no tactic for " + device.info().uri;
  }

  /// Only the delegate knows which nodes it can run beyond ONNX's own. Where it fails on one that a plugin was meant to
  /// take, the cause is on our side.
  void blameUntakenNode(const Error& error) {
    const std::string_view message = error.what();
    if (!message.starts_with("delegate ")) return;
    forEachNode(*model_.proto.mutable_graph(), [&](const pb::NodeProto& node) {
      const Match& match = analysis_.matches.at(node.name());
      if (message.find(node.op_type()) == std::string_view::npos || (match.isStandard && !match.hasCreator)) return;
      if (runsOn(match, transport::hostDevice())) return blameAssumedType(node, match, message);
      const std::string why = explain(node, transport::hostDevice());
      if (match.hasCreator && !match.isStandard) fail(ErrorCode::kInvalidModel, "{}", why);
      fail(match.hasCreator ? ErrorCode::kInvalidModel : ErrorCode::kNotFound, "{}\n  nor does it go to {}", why,
           message.substr(0, message.find('\n')));
    });
  }

  static void blameAssumedType(const pb::NodeProto& node, const Match& match, std::string_view message) {
    for (size_t i = 0; i < match.signature.size(); ++i) {
      if (!match.signature[i].present || match.signature[i].type != DataType::kNone) continue;
      const format::PlanInputT& input = match.definition->plan.inputs[i];
      fail(ErrorCode::kInvalidModel, "{}: input {} ({}) was taken for {}, since the model gives no type for {:?}\n  {}",
           labelOf(node.name(), domainOf(node.domain()), node.op_type()), i, input.name, nameOf(fromOnnx(input.type)),
           node.input(static_cast<int>(i)), message);
    }
  }

  const BuildOptions& options_;
  std::shared_ptr<PluginRegistry> registry_;
  ImportedModel model_;
  Analysis analysis_;
  CreatorHandle delegate_;
};

template <class Parse>
Engine buildFrom(const std::string& name, const std::optional<std::filesystem::path>& folder,
                 const BuildOptions& options, const Parse& parse) {
  return recording(options.runtime.registry, [&] {
    try {
      pb::ModelProto proto = parse();
      return Builder(std::move(proto), folder, options).build();
    } catch (...) {
      rethrowWith(ErrorCode::kInvalidModel, "cannot build " + name);
    }
  });
}

}  // namespace
}  // namespace detail

Engine build(const std::filesystem::path& model, const BuildOptions& options) {
  return detail::buildFrom(model.string(), detail::folderOf(model), options,
                           [&] { return detail::parseModel(detail::InputFile(model).readAll().view()); });
}

Engine build(std::span<const std::byte> model, const BuildOptions& options) {
  return detail::buildFrom("the model", std::nullopt, options, [&] { return detail::parseModel(model); });
}

}  // namespace ferrule
