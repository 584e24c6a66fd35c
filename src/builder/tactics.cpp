#include <ferrule/log.hpp>

#include <algorithm>

#include "builder/passes.hpp"
#include "builder/tactic_cache.hpp"
#include "builder/tactic_timing.hpp"
#include "core/fail.hpp"

namespace ferrule::detail {
namespace {

/// A later tactic must win by this much, so that noise does not change the engine from build to build.
constexpr double kMargin = 0.9;
/// By how much an operator's estimates may be off.
constexpr double kCostsError = 1.1;

class TacticChooser {
 public:
  TacticChooser(const Graph& graph, BuildTarget& target, int threads, Progress& progress)
      : graph_(graph), target_(target), threads_(threads), progress_(progress) {}

  /// Only a node that runs in every run can be refused for the shapes that it would meet.
  void choose(std::vector<Node>& nodes, bool alwaysRun) {
    for (Node& node : nodes) {
      for (Body& body : node.bodies) choose(body.nodes, false);
      if (node.kind != Node::Kind::kPlain) {
        choose(node.inner, alwaysRun);
      } else if (node.site != Site::kDelegate) {
        choose(node, alwaysRun && node.inner.empty(), true);
        for (Node& replaced : node.inner) choose(replaced, false, false);
        progress_.advance();
      }
    }
  }

 private:
  void choose(Node& node, bool alwaysRuns, bool isWorthTiming) try {
    const Side& side = target_.side(node.site == Site::kDevice);
    std::vector<PlanValues> known;
    for (const Case assumed : {Case::kAny, Case::kMost, Case::kTypical}) {
      if (!alwaysRuns || node.match.isRankGuessed) break;
      PlanValues values = graph_.evaluate(node, assumed);
      // A model need not take every shape within the caller's ranges.
      if (assumed != Case::kAny && !takes(values)) continue;
      checkShapes(node, values);
      known.push_back(std::move(values));
    }
    const std::vector<size_t> eligible = cheapestOf(node, withinLimits(*node.match.definition, known, side));
    const bool isTimed =
        isWorthTiming && !node.isEarly && eligible.size() > 1 && side.device() != nullptr && canBeTimed(graph_, node);
    node.tactic = isTimed ? fastestOf(node, eligible, *side.device()) : eligible[0];
  } catch (...) {
    rethrowWith(ErrorCode::kPlugin, node.label());
  }

  static bool takes(const PlanValues& values) try {
    for (size_t i = 0; i < values.plan().outputs.size(); ++i) values.outputShape(i);
    return values.brokenRequirement() == nullptr;
  } catch (const Error&) {
    return false;
  }

  void checkShapes(const Node& node, const PlanValues& values) const {
    if (const std::string* broken = values.brokenRequirement())
      fail(ErrorCode::kInvalidModel, "{}{}", *broken, describeInputShapes(graph_, node));
    for (size_t i = 0; i < values.plan().outputs.size(); ++i) values.outputShape(i);
  }

  static std::vector<size_t> withinLimits(const PlanWithCode& definition, const std::vector<PlanValues>& known,
                                          const Side& side) {
    std::vector<size_t> eligible;
    std::exception_ptr firstFailure;
    for (const size_t tactic : definition.tacticsFor(side.machine())) {
      // A portable kernel is no match for code that was written for the CPU, and could take long to prove it.
      const auto isPortable = [&](size_t index) { return definition.plan.tactics[index].scheme.empty(); };
      if (side.machine().isCpu() && isPortable(tactic) && !eligible.empty() && !isPortable(eligible[0])) break;
      try {
        for (const PlanValues& values : known) {
          for (const auto& launch : definition.plan.tactics[tactic].launches) values.geometry(launch, side.limits());
        }
        eligible.push_back(tactic);
      } catch (const Error&) {
        if (!firstFailure) firstFailure = std::current_exception();
      }
    }
    if (eligible.empty()) std::rethrow_exception(firstFailure);
    return eligible;
  }

  /// Where all of them have a cost, those that it cannot tell from the cheapest, with that first.
  std::vector<size_t> cheapestOf(const Node& node, std::vector<size_t> tactics) const {
    const auto formulaOf = [&](size_t tactic) { return node.match.plan().tactics[tactic].cost; };
    if (std::ranges::count(tactics, -1, formulaOf) > 0) return tactics;
    PlanValues values = graph_.evaluate(node, Case::kGuessed);
    const auto isKnown = [&](size_t tactic) {
      return values.evaluator()[formulaOf(tactic)].state == Evaluator::State::kKnown;
    };
    if (!std::ranges::all_of(tactics, isKnown)) return tactics;
    const auto costOf = [&](size_t tactic) { return static_cast<double>(values.evaluator()[formulaOf(tactic)].value); };
    std::ranges::stable_sort(tactics, {}, costOf);
    const double most = costOf(tactics[0]) * kCostsError;
    tactics.erase(
        std::find_if(tactics.begin() + 1, tactics.end(), [&](size_t tactic) { return costOf(tactic) > most; }),
        tactics.end());
    return tactics;
  }

  size_t fastestOf(const Node& node, const std::vector<size_t>& eligible, transport::Device& device) {
    const auto& tactics = node.match.plan().tactics;
    const std::string key = timingKeyOf(graph_, node, eligible, device.info(), threads_);
    const std::optional<std::string> winner = cache_.winnerOf(key);
    for (const size_t tactic : eligible) {
      if (tactics[tactic].name == winner) return tactic;
    }
    size_t fastest = eligible[0];
    Seconds best = Seconds::max();
    for (const size_t tactic : eligible) {
      try {
        const Seconds took = timeTactic(graph_, node, tactic, device, threads_);
        log(LogLevel::kInfo,
            fmt::format("{}: tactic {} takes {:.1f} us", node.label(), tactics[tactic].name, took.count() * 1e6));
        if (took < best * kMargin) std::tie(fastest, best) = std::pair(tactic, took);
      } catch (const Error& error) {
        log(LogLevel::kInfo, fmt::format("tactic {} fails on made-up inputs: {}", tactics[tactic].name, error.what()));
      } catch (const std::bad_alloc&) {
        log(LogLevel::kInfo, fmt::format("there is no memory to time tactic {}", tactics[tactic].name));
      }
    }
    // Nothing would tell a later build that a program's own functions have changed.
    const bool isInProgram =
        node.match.instance->creator()->library.empty() && std::ranges::any_of(tactics, &format::TacticT::native);
    cache_.remember(key, tactics[fastest].name, !isInProgram);
    return fastest;
  }

  const Graph& graph_;
  BuildTarget& target_;
  int threads_;
  Progress& progress_;
  TacticCache cache_;
};

}  // namespace

void chooseTactics(Graph& graph, BuildTarget& target, int threads, Progress& progress) {
  size_t count = 0;
  forEachNode(graph.main.nodes,
              [&](const Node& node) { count += node.kind == Node::Kind::kRegion ? node.inner.size() : 0; });
  progress.begin("choosing tactics for " + target.main().name(), count);
  TacticChooser(graph, target, threads, progress).choose(graph.main.nodes, true);
}

}  // namespace ferrule::detail
