/// The ways in which a region's tensors share memory: an input is computed inside its reader's output, an output
/// is a view of an input, or an output is written over an input that nothing reads later.
#include <algorithm>

#include "core/fail.hpp"
#include "execution/region_layout.hpp"

namespace ferrule::detail {
namespace {

bool liesWithin(const Shape& part, const Shape& whole, size_t axis, int64_t start) {
  Shape widened = part;
  widened[axis] = whole[axis];
  return widened == whole && start >= 0 && start <= whole[axis] - part[axis];
}

Shape viewStrides(const PlanValues& values, const format::PlanOutputT& output, const Shape& shape) {
  Shape strides = shape;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    strides[axis] = values.get(output.view_strides[axis], "a view's stride");
  return strides;
}

}  // namespace

void RegionLayout::share(int32_t tensor, int32_t other, int64_t elements, const Shape& strides) {
  Place& place = places_[tensor];
  place.root = places_[other].root;
  place.offset = places_[other].offset + elements * elementSize(tensor);
  place.strides = strides;
  place.isSettled = true;
  Place& root = places_[place.root];
  root.firstUse = std::min(root.firstUse, place.firstUse);
  root.lastUse = std::max(root.lastUse, place.lastUse);
}

/// Whether it pays to have a tensor computed inside its reader's output.
bool RegionLayout::canMove(int32_t tensor) const {
  const Place& place = places_[tensor];
  if (place.isSettled || place.maker < 0 || place.bytes == 0) return false;
  // One of several views would make its maker copy the others as well.
  const std::vector<format::PlanOutputT>& siblings = planOf(place.maker).outputs;
  return siblings.size() == 1 || siblings[place.makersOutput].viewed < 0;
}

/// An output that has its place already cannot be a view. If it is all of its input, that is computed there.
void RegionLayout::placeSource(size_t node) {
  const RegionGraph::Node& wiring = graph_.nodes[node];
  const format::PlanOutputT& declared = planOf(node).outputs[0];
  const Place& output = places_[wiring.outputs[0]];
  if (wiring.outputs.size() != 1 || declared.viewed < 0 || !output.isSettled) return;
  const int32_t source = wiring.inputs[declared.viewed];
  if (!canMove(source) || places_[source].bytes != output.bytes) return;
  const PlanValues& values = nodes_[node].formulas.values();
  const bool isWhole = values.isKnown(declared.view_condition) &&
                       values.get(declared.view_condition, "a view's condition") != 0 &&
                       values.get(declared.view_offset, "a view's offset") == 0 &&
                       areAlike(output.shape, viewStrides(values, declared, output.shape), output.strides) &&
                       spanOf(output.shape, output.strides) == output.bytes / elementSize(source);
  if (!isWhole) return;
  share(source, wiring.outputs[0], 0, places_[source].strides);
  nodes_[node].runs = false;
}

void RegionLayout::placeParts(size_t node) {
  // A kernel must not be given overlapping pieces of one buffer and write one of them.
  if (usesHandles(options_.device)) return;
  const RegionGraph::Node& wiring = graph_.nodes[node];
  NodeFormulas& formulas = nodes_[node].formulas;
  Place& whole = places_[wiring.outputs[0]];
  for (size_t i = 0; i < wiring.inputs.size(); ++i) {
    const format::PlanInputT& declared = formulas.plan().inputs[i];
    if (declared.part_axis < 0) continue;
    const Place& part = places_[wiring.inputs[i]];
    if (!canMove(wiring.inputs[i])) continue;
    StrideRule rule = graph_.tensors[wiring.inputs[i]].readers;
    rule.add(StrideRule::of(planOf(part.maker).outputs[part.makersOutput]));
    const int64_t start = formulas.values().get(declared.part_start, "a part's start");
    if (!liesWithin(part.shape, whole.shape, declared.part_axis, start) || !rule.takes(part.shape, whole.strides))
      continue;
    share(wiring.inputs[i], wiring.outputs[0], start * whole.strides[declared.part_axis], whole.strides);
    whole.isSettled = true;
    formulas.setInPlace(i, true);
  }
}

bool RegionLayout::canView(size_t node, size_t output) const {
  const PlanValues& values = nodes_[node].formulas.values();
  const format::PlanOutputT& declared = planOf(node).outputs[output];
  if (values.get(declared.view_condition, "a view's condition") == 0 || !values.isKnown(declared.view_condition))
    return false;
  const int32_t tensor = graph_.nodes[node].outputs[output];
  const Place& place = places_[tensor];
  if (place.bytes == 0) return true;
  const Place& source = places_[graph_.nodes[node].inputs[declared.viewed]];
  const Shape strides = viewStrides(values, declared, place.shape);
  const int64_t first = values.get(declared.view_offset, "a view's offset");
  if (!graph_.tensors[tensor].readers.takes(place.shape, strides)) return false;
  if (first < 0 || spanOf(place.shape, strides) > spanOf(source.shape, source.strides) - first)
    fail(ErrorCode::kPlugin, "the view for output {} reaches outside its input", declared.name);
  if (!usesHandles(options_.device)) return true;
  const int64_t offset = source.offset + first * elementSize(tensor);
  return offset == 0 || (isInArena(source.root) && offset % options_.alignment == 0);
}

bool RegionLayout::placeViews(size_t node) {
  const RegionGraph::Node& wiring = graph_.nodes[node];
  NodeFormulas& formulas = nodes_[node].formulas;
  const Plan& plan = formulas.plan();
  for (size_t i = 0; i < wiring.outputs.size(); ++i) {
    if (plan.outputs[i].viewed < 0 || places_[wiring.outputs[i]].isSettled) return false;
  }
  formulas.evaluate(workers_, false);
  for (size_t i = 0; i < wiring.outputs.size(); ++i) {
    if (!canView(node, i)) return false;
  }
  for (size_t i = 0; i < wiring.outputs.size(); ++i) {
    const format::PlanOutputT& declared = plan.outputs[i];
    const Place& place = places_[wiring.outputs[i]];
    if (place.bytes == 0) continue;
    share(wiring.outputs[i], wiring.inputs[declared.viewed],
          formulas.values().get(declared.view_offset, "a view's offset"),
          viewStrides(formulas.values(), declared, place.shape));
  }
  return true;
}

bool RegionLayout::canOverwrite(size_t node, int32_t tensor, uint64_t allowedInputs) const {
  const Place& place = places_[tensor];
  if (!isInArena(place.root) || places_[place.root].lastUse > node) return false;
  const RegionGraph::Node& wiring = graph_.nodes[node];
  for (size_t i = 0; i < wiring.inputs.size(); ++i) {
    if (wiring.inputs[i] < 0 || places_[wiring.inputs[i]].root != place.root || planOf(node).inputs[i].shape_only)
      continue;
    if (wiring.inputs[i] != tensor || i >= 64 || (allowedInputs >> i & 1) == 0) return false;
  }
  return std::ranges::none_of(wiring.outputs, [&](int32_t output) { return places_[output].root == place.root; });
}

void RegionLayout::placeOver(size_t node, size_t output) {
  const RegionGraph::Node& wiring = graph_.nodes[node];
  const format::PlanOutputT& declared = planOf(node).outputs[output];
  const int32_t tensor = wiring.outputs[output];
  const Place& place = places_[tensor];
  if (declared.alias >= 0) {
    const int32_t initial = wiring.inputs[declared.alias];
    if (std::cmp_not_equal(byteSizeOf(graph_.tensors[initial].type, places_[initial].shape), place.bytes))
      fail(ErrorCode::kPlugin, "an output has another size than the input that it aliases");
    if (!place.isSettled && declared.alias < 64 && canOverwrite(node, initial, uint64_t{1} << declared.alias))
      share(tensor, initial, 0, place.strides);
    return;
  }
  for (size_t i = 0; i < std::min<size_t>(wiring.inputs.size(), 64) && !place.isSettled; ++i) {
    const int32_t input = wiring.inputs[i];
    if ((declared.overwrites >> i & 1) == 0 || input < 0 || planOf(node).inputs[i].shape_only) continue;
    const bool isAlike = elementSize(input) == elementSize(tensor) && places_[input].shape == place.shape &&
                         areAlike(place.shape, places_[input].strides, place.strides);
    if (isAlike && canOverwrite(node, input, declared.overwrites)) share(tensor, input, 0, place.strides);
  }
}

}  // namespace ferrule::detail
