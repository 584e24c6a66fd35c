/// A plugin's operator takes its node wherever it has a tactic. A dense operator takes one from the delegate only where
/// that is faster.
#include <fmt/ranges.h>
#include <ferrule/log.hpp>

#include <algorithm>
#include <map>
#include <set>

#include "builder/merit.hpp"
#include "builder/passes.hpp"
#include "core/fail.hpp"

namespace ferrule::detail {
namespace {

constexpr const char* kProviderHint =
    "\n  ONNX Runtime's CUDA provider could run its nodes: install onnxruntime-gpu, or name its library with "
    "--onnxruntime";

class Assigner {
 public:
  Assigner(Graph& graph, Matcher& matcher, BuildTarget& target, const Delegation& delegation)
      : graph_(graph),
        matcher_(matcher),
        target_(target),
        delegation_(delegation),
        host_(target.side(false).machine()),
        main_(target.main().machine()),
        canDelegate_(delegation.isAllowed && delegation.hasDelegate && !target.isFreestanding()) {}

  Site assign() {
    std::vector<Node>& nodes = graph_.main.nodes;
    const std::vector<Merit> merits = meritsOf(nodes);
    needsDelegate_ = canDelegate_ && std::ranges::count(merits, Merit::kSlower) > 0;
    const auto isMessage = [&](ValueId port) { return graph_.values[port].type() == DataType::kNone; };
    isOnGpu_ = needsDelegate_ && main_.scheme == "cuda" && delegation_.hasCuda() &&
               std::ranges::none_of(graph_.main.inputs, isMessage) &&
               std::ranges::none_of(graph_.main.outputs, isMessage);
    assign(nodes, merits, false);
    refuseWhatCannotRun();
    warnOfNodesOnCpu();
    return isOnGpu_ ? Site::kDevice : Site::kHost;
  }

 private:
  bool runsOnDevice(const Node& node, bool isNested) const {
    // The delegate would copy the tensors of a node in a loop to the device and back each time.
    const bool staysOnHost = node.isEarly || (isNested && !isOnGpu_ && node.inner.empty() && node.match.runsOn(host_));
    return target_.hasDevice() && !staysOnHost && node.match.runsOn(main_);
  }

  std::vector<Merit> meritsOf(const std::vector<Node>& nodes) const {
    const bool competes = delegation_.optimizes && !target_.hasDevice();
    return compareWithDelegate(graph_, nodes, matcher_, {main_, host_, canDelegate_, competes});
  }

  void assign(std::vector<Node>& nodes, const std::vector<Merit>& merits, bool isNested) {
    const std::vector<bool> gains = findGainingNodes(graph_, nodes, merits);
    for (size_t i = 0; i < nodes.size(); ++i) {
      Node& node = nodes[i];
      const bool isOptional = node.match.isDense && !node.misleadsOnnx && needsDelegate_;
      node.site = runsOnDevice(node, isNested) ? Site::kDevice : Site::kHost;
      if (merits[i] == Merit::kSlower || (isOptional && !gains[i])) node.site = Site::kDelegate;
      for (Node& replaced : node.inner) replaced.site = replaced.isEarly ? Site::kHost : node.site;
      for (Body& body : node.bodies) assign(body.nodes, meritsOf(body.nodes), true);
    }
  }

  void refuseWhatCannotRun() const {
    const std::string& name = target_.main().name();
    std::set<std::string> types;
    std::vector<std::string> refused;  // The first node of each type.
    for (const Node& node : graph_.main.nodes) {
      const bool isDelegated = node.site == Site::kDelegate;
      // The delegate cannot know a plugin's operator, so its refusal would say less.
      if (isDelegated && node.match.definition && node.schema == nullptr && target_.hasDevice())
        fail(ErrorCode::kNotFound, "{}, or for the CPU", matcher_.whyNotTaken(node, name));
      const bool isBeside = target_.hasDevice() && node.site == Site::kHost && !node.isEarly;
      const bool isRefused = isDelegated ? !canDelegate_ : isBeside && !delegation_.isAllowed;
      const bool followsFromAnother = node.match.lacksTypes && !refused.empty();
      if (isRefused && !followsFromAnother && types.insert(node.type).second)
        refused.push_back(matcher_.whyNotTaken(node, name));
    }
    if (refused.empty()) return;
    const char* cause = "no delegate is registered either";
    if (target_.isFreestanding()) cause = "a freestanding target has no delegate, and runs portable kernels alone";
    if (!delegation_.isAllowed) cause = "fallback is off, so nothing else may run it";
    fail(ErrorCode::kNotFound, "{}\n  {}", fmt::join(refused, "\n  "), cause);
  }

  void warnOfNodesOnCpu() const {
    if (!target_.hasDevice()) return;
    std::map<std::string, int> counts;
    for (const Node& node : graph_.main.nodes) {
      if (node.site == Site::kDelegate ? !isOnGpu_ : node.site == Site::kHost && !node.isEarly) ++counts[node.type];
    }
    if (counts.empty()) return;
    std::string nodes;
    for (const auto& [type, count] : counts) nodes += fmt::format("{}{} {}", nodes.empty() ? "" : ", ", count, type);
    const bool lacksProvider = main_.scheme == "cuda" && !delegation_.hasCuda();
    log(LogLevel::kWarning, fmt::format("for {}, these nodes stay on the CPU: {}{}", target_.main().name(), nodes,
                                        lacksProvider ? kProviderHint : ""));
  }

  Graph& graph_;
  Matcher& matcher_;
  BuildTarget& target_;
  const Delegation& delegation_;
  const Machine& host_;
  const Machine& main_;
  bool canDelegate_;
  bool needsDelegate_ = false;
  bool isOnGpu_ = false;  ///< Whether the delegate is.
};

}  // namespace

Site assignSites(Graph& graph, Matcher& matcher, BuildTarget& target, const Delegation& delegation) {
  return Assigner(graph, matcher, target, delegation).assign();
}

}  // namespace ferrule::detail
