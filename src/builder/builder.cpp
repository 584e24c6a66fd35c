#include <fmt/format.h>
#include <ferrule/builder.hpp>

#include <algorithm>
#include <cstdlib>

#include "builder/passes.hpp"
#include "builder/target_writer.hpp"
#include "core/exit.hpp"
#include "core/fail.hpp"
#include "engine/binder.hpp"
#include "engine/loaded_engine.hpp"

namespace ferrule {
namespace detail {
namespace {

/// A node that the delegate may not know, and what to say if it does not.
struct Suspect {
  std::string mention;  ///< How the delegate's refusal names it.
  ErrorCode code;
  std::string cause;
  bool quotesDelegate;
};

class Builder {
 public:
  Builder(const BuildOptions& options, Progress& progress)
      : options_(options), progress_(progress), registry_(makeRegistry(options.runtime)) {
    auto delegates = registry_->getAllCreators(CreatorKind::kDelegate);
    if (delegates.empty()) delegates = registry_->getVisibleCreators(CreatorKind::kDelegate);
    if (!delegates.empty()) delegate_ = delegates[0];
  }

  Engine build(pb::ModelProto model, const ModelPath& path) {
    // The graph and its constants are gone by the time that the engine is loaded, which may need as much again.
    const auto file = std::make_shared<const EngineFile>(compile(std::move(model), path));
    progress_.begin("loading the engine");
    try {
      return load(file);
    } catch (const DelegateError& error) {
      blameSuspect(error.what());
      throw;
    }
  }

 private:
  Blob compile(pb::ModelProto model, const ModelPath& path) {
    Matcher matcher(*registry_);
    Graph graph = importGraph(std::move(model), path, matcher.operators(), options_.shapes);
    std::vector<BuildTarget> targets;
    for (auto target = options_.targets.begin(); target != options_.targets.end(); ++target) {
      if (std::find(options_.targets.begin(), target, *target) == target) targets.emplace_back(*target);
    }
    if (targets.empty()) fail(ErrorCode::kInvalidArgument, "there is no target to build for");

    progress_.begin("matching nodes with operators");
    sortAndPrune(graph);
    show("import", graph);
    if (options_.optimize) removeIdentities(graph);
    inferFacts(graph, matcher, options_.optimize);
    if (options_.optimize) mergeRepeats(graph, Likeness::kSameInputs);
    sortAndPrune(graph);
    show("infer", graph);

    EngineWriter writer(graph, options_);
    for (BuildTarget& target : std::span(targets).first(targets.size() - 1)) addTarget(graph, matcher, target, writer);
    addTarget(std::move(graph), matcher, targets.back(), writer);
    progress_.begin("writing the engine");
    return writer.finish();
  }

  void addTarget(Graph graph, Matcher& matcher, BuildTarget& target, EngineWriter& writer) try {
    if (options_.optimize) {
      replacePatterns(graph, matcher, target);
      removeIdentities(graph);
      mergeRepeats(graph, Likeness::kSameSizes);
      sortAndPrune(graph);
      show("patterns", graph);
    }
    const Delegation delegation{options_.fallback, delegate_ != nullptr, options_.optimize,
                                [&] { return delegateHasCuda(); }};
    const Site delegateSite = assignSites(graph, matcher, target, delegation);
    noteSuspects(graph, matcher);
    if (options_.optimize) {
      foldPads(graph, matcher);
      fuseNormalizations(graph, matcher);
      fuseAttention(graph, matcher);
      foldScales(graph, matcher, target);
      mergeBranches(graph, matcher);
      fuseProducts(graph, matcher, target);
      gatherBeforeProducts(graph, matcher);
      fuseConvolutions(graph, matcher, target);
      convolveBeforeUpsampling(graph, matcher);
      chainConvolutions(graph, matcher, target);
      fuseChains(graph, matcher, target);
      joinSplits(graph, matcher);
      sortAndPrune(graph);
      show("fusion", graph);
    }
    partition(graph, delegateSite);
    show("partition", graph);
    if (options_.optimize) {
      chooseLayouts(graph, matcher, target);
      show("layouts", graph);
    }
    chooseTactics(graph, target, options_.runtime.threads, progress_);
    progress_.begin("compiling kernels for " + target.main().name());
    writer.addTarget(writeTarget(graph, writer, target, delegate_, !options_.optimize));
  } catch (...) {
    if (target.main().name() == "cpu://") throw;
    rethrowWith(ErrorCode::kInvalidModel, "for " + target.main().name());
  }

  static void show(const char* pass, const Graph& graph) {
    const char* wanted = std::getenv("FERRULE_PRINT_GRAPHS");  // NOLINT(concurrency-mt-unsafe)
    if (wanted != nullptr && *wanted != 0) fmt::print(stderr, "after {}:\n{}", pass, listingOf(graph));
  }

  /// Loading a target is the proof that its delegate and its kernels accept it.
  Engine load(const std::shared_ptr<const EngineFile>& file) const {
    const format::EngineT& description = file->description();
    const bool runsHere =
        std::ranges::any_of(description.targets, [](const auto& each) { return findDeviceFor(*each) != nullptr; });
    const TargetChoice choice = runsHere ? chooseTarget(description, "") : TargetChoice();
    for (const auto& target : description.targets) {
      if (target.get() != choice.target) checkTarget(*file, *target, *registry_, options_.runtime);
    }
    const auto engine = std::make_shared<LoadedEngine>(file, registry_);
    if (runsHere) engine->bind(choice, {options_.runtime});
    return Engine(engine);
  }

  bool delegateHasCuda() const {
    const auto computesOn = delegate_ ? delegate_->abi->delegate->computesOn : nullptr;
    const std::filesystem::path& runtime = options_.runtime.onnxruntime;
    return computesOn != nullptr && computesOn(runtime.empty() ? nullptr : runtime.c_str(), kDLCUDA) != 0;
  }

  /// Only the delegate knows which nodes it can run beyond ONNX's own. Where it fails on one that a plugin was meant to
  /// take, or on a type that was assumed, the cause is on our side.
  void noteSuspects(Graph& graph, const Matcher& matcher) {
    std::set<std::string> types;
    forEachNode(graph.main.nodes, [&](const Node& node) {
      const Match& match = node.match;
      const bool isDelegated = node.site == Site::kDelegate;
      const bool isDelegatesOwn = node.schema != nullptr && (!match.hasCreator || match.isDense);
      if ((isDelegated ? isDelegatesOwn : match.assumedInput < 0) || !types.insert(node.type).second) return;
      if (isDelegated) {
        const ErrorCode code = match.hasCreator ? ErrorCode::kInvalidModel : ErrorCode::kNotFound;
        suspects_.push_back(
            {node.type, code, matcher.whyNotTaken(node, "cpu://"), !match.hasCreator || node.schema != nullptr});
        return;
      }
      const format::PlanInputT& input = match.plan().inputs[match.assumedInput];
      const std::string& name = graph.values[node.inputs[match.assumedInput]].name;
      suspects_.push_back(
          {"(" + name + ")", ErrorCode::kInvalidModel,
           fmt::format("{}: input {} ({}) was taken for {}, since the model gives no type for {:?}", node.label(),
                       match.assumedInput, input.name, nameOf(fromOnnx(input.type)), name),
           true});
    });
  }

  void blameSuspect(std::string_view refusal) const {
    for (const auto& [mention, code, cause, quotesDelegate] : suspects_) {
      if (refusal.find(mention) == std::string_view::npos) continue;
      if (!quotesDelegate) fail(code, "{}", cause);
      fail(code, "{}\n  nor does it go to {}", cause, refusal.substr(0, refusal.find('\n')));
    }
  }

  const BuildOptions& options_;
  Progress& progress_;
  std::shared_ptr<PluginRegistry> registry_;
  CreatorHandle delegate_;
  std::vector<Suspect> suspects_;
};

template <class Parse>
Engine buildFrom(const std::string& name, const ModelPath& path, const BuildOptions& options, const Parse& parse) {
  const ExitGuard guard;
  return recording(options.runtime.registry, [&] {
    try {
      Progress progress(options.progress);
      progress.begin("reading the model");
      return Builder(options, progress).build(parse(), path);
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
