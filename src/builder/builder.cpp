#include <fmt/ranges.h>
#include <ferrule/builder.hpp>
#include <ferrule/log.hpp>
#include <ferrule/transport.hpp>

#include <algorithm>
#include <array>
#include <ranges>

#include "builder/fusion.hpp"
#include "builder/progress.hpp"
#include "builder/target_writer.hpp"
#include "core/exit.hpp"
#include "core/fail.hpp"
#include "engine/binder.hpp"
#include "engine/loaded_engine.hpp"

namespace ferrule {
namespace detail {
namespace {

constexpr const char* kPluginHint = "\n  pass its library with --plugin (plugins=[...])";
constexpr const char* kProviderHint =
    "\n  ONNX Runtime's CUDA provider could run its nodes: install onnxruntime-gpu, or name its library with "
    "--onnxruntime";

/// Whether ONNX Runtime defines the domain's operators, so that no plugin is missing.
bool isRuntimesDomain(const std::string& domain) {
  return domain.starts_with("com.microsoft") || domain.starts_with("com.ms.") || domain.starts_with("ai.onnx.");
}

class Builder {
 public:
  Builder(pb::ModelProto proto, const ModelPath& path, const BuildOptions& options, Progress& progress)
      : options_(options),
        progress_(progress),
        registry_(makeRegistry(options.runtime)),
        model_(importModel(std::move(proto), path, registry_->getVisibleCreators(CreatorKind::kOperator))) {
    applyShapeRanges(*model_.proto.mutable_graph(), options.shapes);
    auto delegates = registry_->getAllCreators(CreatorKind::kDelegate);
    if (delegates.empty()) delegates = registry_->getVisibleCreators(CreatorKind::kDelegate);
    if (!delegates.empty()) delegate_ = delegates[0];
  }

  Engine build() try {
    std::vector<BuildTarget> targets;
    for (auto target = options_.targets.begin(); target != options_.targets.end(); ++target) {
      if (std::find(options_.targets.begin(), target, *target) == target) targets.emplace_back(*target);
    }
    if (targets.empty()) fail(ErrorCode::kInvalidArgument, "there is no target to build for");
    progress_.begin("matching nodes with operators");
    replacePatterns(targets);

    const auto engine = std::make_shared<LoadedEngine>(std::make_shared<const EngineFile>(write(targets)), registry_);
    model_.constants.clear();  // The engine has its own, and loading may need as much again.

    progress_.begin("loading the engine");
    // Loading a target is the proof that its delegate and its kernels accept it.
    const format::EngineT& description = engine->file->description();
    const bool runsHere =
        std::ranges::any_of(description.targets, [](const auto& each) { return findDeviceFor(*each) != nullptr; });
    const TargetChoice choice = runsHere ? chooseTarget(description, "") : TargetChoice();
    for (const auto& target : description.targets) {
      if (target.get() != choice.target) checkTarget(*engine->file, *target, *registry_, options_.runtime);
    }
    if (runsHere) engine->bind(choice, {options_.runtime});
    return Engine(engine);
  } catch (const Error& error) {
    blameUntakenNode(error);
    throw;
  }

 private:
  /// Only where the operator takes its new node on every target: otherwise the model might not run at all.
  void replacePatterns(std::vector<BuildTarget>& targets) {
    const auto isTaken = [&](const std::string& node) {
      return std::ranges::all_of(targets, [&](BuildTarget& target) {
        const auto& matches = analysisFor(target.isFreestanding()).matches;
        const auto match = matches.find(node);
        return match == matches.end() || (runsOn(match->second, target.main().machine()) && match->second.isCertain());
      });
    };
    Fuser fuser(registry_->getVisibleCreators(CreatorKind::kOperator));
    while (std::optional<pb::ModelProto> other = fuser.fuse(model_)) {
      model_.proto.Swap(&*other);
      if (fuser.confirm(isTaken)) return;
      model_.proto.Swap(&*other);
      analyses_ = {};
    }
  }

  Blob write(std::vector<BuildTarget>& targets) {
    TacticChooser tactics(options_.runtime.threads);
    EngineWriter writer(model_, analysisFor(std::ranges::all_of(targets, &BuildTarget::isFreestanding)), options_);
    for (BuildTarget& target : targets) {
      try {
        const Analysis& analysis = analysisFor(target.isFreestanding());
        writer.addTarget(
            TargetWriter(model_, analysis, writer, target, delegate_, tactics, progress_).write(stagesFor(target)));
      } catch (...) {
        if (target.main().name() == "cpu://") throw;
        rethrowWith(ErrorCode::kInvalidModel, "for " + target.main().name());
      }
    }
    progress_.begin("writing the engine");
    return writer.finish();
  }

  const Analysis& analysisFor(bool isFreestanding) {
    std::optional<Analysis>& analysis = analyses_[isFreestanding ? 1 : 0];
    if (!analysis) analysis = analyze(model_, *registry_, options_.shapes, isFreestanding);
    return *analysis;
  }

  bool delegateHasCuda() const {
    const auto computesOn = delegate_ ? delegate_->abi->delegate->computesOn : nullptr;
    const std::filesystem::path& runtime = options_.runtime.onnxruntime;
    return computesOn != nullptr && computesOn(runtime.empty() ? nullptr : runtime.c_str(), kDLCUDA) != 0;
  }

  /// Whether the model needs the delegate, and that can have all of it on the target's device.
  bool delegatesOn(BuildTarget& target) {
    if (target.main().machine().scheme != "cuda" || target.isFreestanding()) return false;
    const pb::GraphProto& graph = model_.proto.graph();
    const Analysis& analysis = analysisFor(false);
    const auto isOurs = [&](const pb::NodeProto& node) {
      const Match& match = analysis.matches.at(node.name());
      return runsOn(match, target.main().machine()) || runsOn(match, target.side(false).machine());
    };
    const auto isOnHost = [&](const pb::ValueInfoProto& port) { return isMessage(port.type()); };
    return !std::ranges::all_of(graph.node(), isOurs) && std::ranges::none_of(graph.input(), isOnHost) &&
           std::ranges::none_of(graph.output(), isOnHost) && delegateHasCuda();
  }

  std::vector<Stage> stagesFor(BuildTarget& target) {
    const pb::GraphProto& graph = model_.proto.graph();
    const Analysis& analysis = analysisFor(target.isFreestanding());
    const Machine& host = target.side(false).machine();
    const Machine& main = target.main().machine();
    auto stages = delegatesOn(target) ? asOnePart(graph) : partition(graph, analysis, host, main);
    const bool isCut = stages.has_value();
    if (!stages) stages = partition(graph, analysis, host, host);

    std::map<std::string, int> onCpu;
    std::set<std::string> refusedTypes;
    std::vector<std::string> refused;  // The first node of each type.
    for (const Stage& stage : stages.value()) {
      for (const pb::NodeProto* node : stage.nodes) {
        const Match& match = analysis.matches.at(node->name());
        const bool isDelegated = !runsOn(match, main) && !runsOn(match, host);
        // The delegate cannot know a plugin's operator, so its refusal would say less.
        if (isDelegated && match.definition && !match.isStandard && target.hasDevice())
          fail(ErrorCode::kNotFound, "{}, or for the CPU", explain(*node, match, target.main().name()));
        const bool isRefused =
            !runsOn(match, main) && (!options_.fallback || (isDelegated && (!delegate_ || target.isFreestanding())));
        const bool followsFromAnother = match.lacksTypes && !refused.empty();
        if (isRefused && !followsFromAnother && refusedTypes.insert(node->op_type()).second)
          refused.push_back(explain(*node, match, target.main().name()));
        if (!stage.onDevice || (!isDelegated && !runsOn(match, main))) ++onCpu[node->op_type()];
      }
    }
    if (!refused.empty()) {
      fail(ErrorCode::kNotFound, "{}\n  {}", fmt::join(refused, "\n  "),
           !options_.fallback        ? "fallback is off, so nothing else may run it"
           : target.isFreestanding() ? "a freestanding target has no delegate, and runs portable kernels alone"
                                     : "no delegate is registered either");
    }
    if (target.hasDevice() && !onCpu.empty()) {
      std::string nodes;
      for (const auto& [op, count] : onCpu) nodes += fmt::format("{}{} {}", nodes.empty() ? "" : ", ", count, op);
      log(LogLevel::kWarning, fmt::format("for {}, these nodes stay on the CPU{}: {}{}", target.main().name(),
                                          isCut ? "" : ", since a value between the two is no tensor of a known type",
                                          nodes, main.scheme == "cuda" && !delegateHasCuda() ? kProviderHint : ""));
    }
    return stages.value();
  }

  std::string explain(const pb::NodeProto& node, const Match& match, const std::string& target) const {
    if (!match.definition)
      return whyNotTaken(node, match, *registry_) +
             (match.hasCreator || match.isStandard || isRuntimesDomain(node.domain()) ? "" : kPluginHint);
    return labelOf(node.name(), domainOf(node.domain()), node.op_type()) + " has no tactic for " + target;
  }

  /// Only the delegate knows which nodes it can run beyond ONNX's own. Where it fails on one that a plugin was meant to
  /// take, the cause is on our side.
  void blameUntakenNode(const Error& error) {
    const std::string_view message = error.what();
    if (!message.starts_with("delegate ")) return;
    forEachNode(*model_.proto.mutable_graph(), [&](const pb::NodeProto& node) {
      const Match& match = analysisFor(false).matches.at(node.name());
      if (message.find(node.op_type()) == std::string_view::npos || (match.isStandard && !match.hasCreator)) return;
      if (runsOn(match, Machine::of(transport::hostDevice().info()))) return blameAssumedType(node, match, message);
      const std::string why = explain(node, match, "cpu://");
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
  Progress& progress_;
  std::shared_ptr<PluginRegistry> registry_;
  ImportedModel model_;
  std::array<std::optional<Analysis>, 2> analyses_;  ///< For targets with a delegate, and for the freestanding.
  CreatorHandle delegate_;
};

template <class Parse>
Engine buildFrom(const std::string& name, const ModelPath& path, const BuildOptions& options, const Parse& parse) {
  const ExitGuard guard;
  return recording(options.runtime.registry, [&] {
    try {
      Progress progress(options.progress);
      progress.begin("reading the model");
      return Builder(parse(), path, options, progress).build();
    } catch (...) {
      rethrowWith(ErrorCode::kInvalidModel, "cannot build " + name);
    }
  });
}

}  // namespace
}  // namespace detail

void printProgress(std::string_view activity) {
  fmt::println(stderr, "ferrule: {}", activity);
}

Engine build(const std::filesystem::path& model, const BuildOptions& options) {
  return detail::buildFrom(model.string(), model, options, [&] { return detail::readModel(model); });
}

Engine build(std::span<const std::byte> model, const BuildOptions& options) {
  return detail::buildFrom("the model", std::nullopt, options, [&] { return detail::parseModel(model); });
}

}  // namespace ferrule
