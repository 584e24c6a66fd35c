#include "binding/region_cuts.hpp"

#include <algorithm>
#include <optional>

#include "core/fail.hpp"

namespace ferrule::detail {
namespace {

/// For each step, the end of the steps from it on that must share a region: those that a later one replaces.
std::vector<size_t> endsOfGroups(const Dataflow& flow) {
  std::vector<size_t> ends(flow.steps.size());
  size_t earliest = 0;
  for (size_t i = 0; i < ends.size(); ++i) {
    const Dataflow::Step& step = flow.steps[i];
    ends[i] = i + 1;
    if (step.plan == nullptr) earliest = i + 1;
    if (step.replaces == 0) continue;
    const bool isSound = static_cast<size_t>(step.replaces) <= i - earliest && step.outputs.size() == 1 &&
                         step.outputs == flow.steps[i - 1].outputs && !step.isEarly && !flow.steps[i - 1].isEarly &&
                         step.plan->sizes.empty() && flow.steps[i - 1].plan->sizes.empty() &&
                         step.plan->outputs[0].channels_last == flow.steps[i - 1].plan->outputs[0].channels_last;
    if (!isSound) fail(ErrorCode::kInvalidEngine, "a node cannot stand in for those before it");
    ends[i - step.replaces] = earliest = i + 1;
  }
  return ends;
}

class RegionCutter {
 public:
  RegionCutter(const Dataflow& flow, bool deviceHasArenas)
      : flow_(flow), deviceHasArenas_(deviceHasArenas), makers_(flow.values.size(), -1) {}

  std::vector<size_t> cut() {
    const std::vector<size_t> ends = endsOfGroups(flow_);
    for (size_t first = 0; first < ends.size(); first = ends[first]) {
      const auto group = std::span(flow_.steps).subspan(first, ends[first] - first);
      const bool continues = !starts_.empty() && flow_.steps[starts_.back()].plan != nullptr &&
                             std::ranges::all_of(group, [&](const Dataflow::Step& step) { return fits(step); });
      if (!continues) {
        starts_.push_back(first);
        onDevice_.reset();
      }
      for (size_t i = first; i < ends[first]; ++i) add(i);
    }
    starts_.push_back(ends.size());
    return std::move(starts_);
  }

 private:
  bool fits(const Dataflow::Step& step) const {
    if (step.plan == nullptr) return false;
    if (!step.isEarly && onDevice_ && (*onDevice_ != step.onDevice || (step.onDevice && !deviceHasArenas_)))
      return false;
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      if (step.inputs[i] < 0 || std::cmp_less(makers_[step.inputs[i]], starts_.back())) continue;
      const Dataflow::Step& maker = flow_.steps[makers_[step.inputs[i]]];
      if (!maker.plan->sizes.empty()) return false;
      if (step.plan->inputs[i].shape_only) continue;
      if (readsOnHost(step, i) ? !maker.isEarly : maker.isEarly && step.onDevice) return false;
    }
    return true;
  }

  void add(size_t index) {
    const Dataflow::Step& step = flow_.steps[index];
    if (step.plan != nullptr && (!fits(step) || (step.isEarly && !step.plan->sizes.empty())))
      fail(ErrorCode::kInvalidEngine, "nodes that must run together cannot");
    if (!step.isEarly) onDevice_ = step.onDevice;
    for (const int32_t output : step.outputs) makers_[output] = static_cast<int32_t>(index);
  }

  const Dataflow& flow_;
  bool deviceHasArenas_;
  std::vector<int32_t> makers_;
  std::vector<size_t> starts_;
  std::optional<bool> onDevice_;  ///< Of the latest region, once it has a step that is not early.
};

}  // namespace

std::vector<size_t> cutIntoRegions(const Dataflow& flow, bool deviceHasArenas) {
  return RegionCutter(flow, deviceHasArenas).cut();
}

}  // namespace ferrule::detail
