/// Tensors enter and leave a region planar. Inside it, one that has its channels last is a value of its own, and an
/// Identity makes the other form when something first needs it.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "builder/passes.hpp"
#include "core/fail.hpp"

namespace ferrule::detail {
namespace {

class LayoutChooser {
 public:
  LayoutChooser(Graph& graph, Matcher& matcher, BuildTarget& target, CreatorHandle identity)
      : graph_(graph), matcher_(matcher), target_(target), identity_(std::move(identity)) {}

  void choose(Node& region) {
    for (Node& node : region.inner) {
      if (node.inner.empty()) {
        chooseLayout(node);
        convertInputs(node);
        renameOutputs(node);
      } else {
        forEachRead(node, [&](ValueId input) { planar(input); });
      }
      nodes_.push_back(std::move(node));
    }
    for (const ValueId output : region.outputs) planar(output);
    region.inner = std::move(nodes_);
  }

 private:
  /// A value with its channels last, and where that is.
  struct Twin {
    ValueId value;
    Site site;
  };

  const Machine& machineOf(const Node& node) const { return target_.side(node.site == Site::kDevice).machine(); }

  /// Null unless the value is there with its channels last, and was made that way.
  const Twin* madeTwin(ValueId value, Site site) const {
    const auto twin = twins_.find(value);
    return twin != twins_.end() && twin->second.site == site && madeChannelsLast_.contains(value) ? &twin->second
                                                                                                  : nullptr;
  }

  static bool takesAnyLayout(const Node& node, size_t input) {
    const format::PlanInputT& declared = node.match.plan().inputs[input];
    return declared.shape_only ||
           (declared.scalar_type == 0 && declared.strided_axes >= declared.rank && !node.match.isRankGuessed);
  }

  void chooseLayout(Node& node) {
    const std::optional<int32_t> preference = node.match.definition->layoutPreference;
    if (!preference || node.isEarly || node.match.isRankGuessed || node.match.plan().channels_last) return;
    const auto isChannelsLast = [&](ValueId input) { return madeTwin(input, node.site) != nullptr; };
    // A dense operator's portable kernel gains nothing from it.
    const bool gains =
        preference == FERRULE_PREFER_CHANNELS_LAST && (!node.match.isDense || matcher_.isTuned(node, machineOf(node)));
    if (!gains && std::ranges::none_of(node.inputs, isChannelsLast)) return;
    const Match planarMatch = node.match;
    if (!matcher_.redefine(node, TensorLayout::kChannelsLast)) return;
    const auto isConvertible = [](size_t rank, bool channelsLast) {
      return !channelsLast || rank <= kMostConvertedAxes;
    };
    const Plan& plan = node.match.plan();
    // An operator that follows its inputs gains nothing from one that it would read planar anyway.
    bool follows = false;
    for (size_t i = 0; i < node.inputs.size(); ++i)
      follows |= isChannelsLast(node.inputs[i]) && (plan.inputs[i].channels_last || takesAnyLayout(node, i));
    const bool isUsable =
        (gains || follows) && node.match.runsOn(machineOf(node)) &&
        std::ranges::all_of(plan.inputs,
                            [&](const auto& input) { return isConvertible(input.rank, input.channels_last); }) &&
        std::ranges::all_of(
            plan.outputs, [&](const auto& output) { return isConvertible(output.dims.size(), output.channels_last); });
    if (!isUsable) node.match = planarMatch;
  }

  void convertInputs(Node& node) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      ValueId& input = node.inputs[i];
      if (input < 0) continue;
      const format::PlanInputT& declared = node.match.plan().inputs[i];
      if (declared.channels_last && declared.rank > 2) {
        input = channelsLast(input, node.site, declared);
      } else if (const Twin* twin = takesAnyLayout(node, i) ? madeTwin(input, node.site) : nullptr) {
        input = twin->value;
      } else {
        planar(input);
      }
    }
  }

  void renameOutputs(Node& node) {
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      ValueId& output = node.outputs[i];
      if (output < 0 || !node.match.plan().outputs[i].channels_last) continue;
      const ValueId twin = graph_.addValueLike(output, "/channels_last");
      twins_[output] = {twin, node.site};
      madeChannelsLast_.insert(output);
      lacksPlanar_.insert(output);
      output = twin;
    }
  }

  void addConversion(ValueId from, ValueId to, Site site, TensorLayout layout) {
    Node node{graph_.values[to].name + "/layout", identity_->nameSpace, identity_->name, {from}, {to}};
    node.site = site;
    matcher_.match(graph_, node, identity_, {});
    if (!node.match.definition || !matcher_.redefine(node, layout))
      fail(ErrorCode::kPlugin, "the layout of {:?} cannot be converted: {}", graph_.values[from].name,
           node.match.refusal);
    nodes_.push_back(std::move(node));
  }

  void planar(ValueId value) {
    if (lacksPlanar_.erase(value) != 0)
      addConversion(twins_.at(value).value, value, twins_.at(value).site, TensorLayout::kPlanar);
  }

  ValueId channelsLast(ValueId value, Site site, const format::PlanInputT& declared) {
    if (const auto twin = twins_.find(value); twin != twins_.end() && twin->second.site == site)
      return twin->second.value;
    planar(value);
    madeChannelsLast_.erase(value);
    const ValueId twin = graph_.addValueLike(value, "/channels_last");
    // The conversion must be declared at the rank that its reader has.
    if (!graph_.values[value].dims) graph_.values[value].likelyDims.emplace(declared.rank, -1);
    addConversion(value, twin, site, TensorLayout::kChannelsLast);
    twins_[value] = {twin, site};
    return twin;
  }

  /// As many as the dense operators take.
  static constexpr size_t kMostConvertedAxes = 8;

  Graph& graph_;
  Matcher& matcher_;
  BuildTarget& target_;
  CreatorHandle identity_;
  std::vector<Node> nodes_;
  std::unordered_map<ValueId, Twin> twins_;
  std::unordered_set<ValueId> madeChannelsLast_;
  std::unordered_set<ValueId> lacksPlanar_;
};

}  // namespace

void chooseLayouts(Graph& graph, Matcher& matcher, BuildTarget& target) {
  const CreatorHandle identity = newestCreator(matcher.operators(), kDenseDomain, "Identity");
  if (!identity) return;
  forEachNode(graph.main.nodes, [&](Node& node) {
    if (node.kind == Node::Kind::kRegion) LayoutChooser(graph, matcher, target, identity).choose(node);
  });
}

}  // namespace ferrule::detail
