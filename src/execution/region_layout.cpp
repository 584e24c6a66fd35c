#include "execution/region_layout.hpp"

#include <algorithm>
#include <cstring>

#include "core/fail.hpp"

namespace ferrule::detail {

RegionLayout::RegionLayout(const RegionGraph& graph, const Dataflow& flow, const LayoutOptions& options)
    : graph_(graph), flow_(flow), options_(options), places_(graph.tensors.size()), arena_(options.alignment) {
  nodes_.reserve(graph.nodes.size());
  for (size_t node = 0; node < graph.nodes.size(); ++node) {
    const Dataflow::Step& step = stepOf(node);
    nodes_.push_back({NodeFormulas(*step.plan, step.isEarly ? kHost : options.device)});
    for (const int32_t output : graph.nodes[node].outputs) places_[output].isEarly = step.isEarly;
  }
}

bool RegionLayout::setInput(size_t index, const Tensor& given) {
  const RegionGraph::Tensor& tensor = graph_.tensors[graph_.inputs[index]];
  Place& place = places_[graph_.inputs[index]];
  bool hasChanged = place.shape != given.shape() || (!tensor.channelsLast && place.strides != given.strides());
  if (hasChanged) {
    place.shape = given.shape();
    place.strides = tensor.channelsLast ? stridesOf(place.shape, true) : given.strides();
  }
  const std::span contents(static_cast<const std::byte*>(given.data()), tensor.isHostValue ? given.byteSize() : 0);
  if (!std::ranges::equal(contents, place.contents)) {
    place.contents.assign(contents.begin(), contents.end());
    hasChanged = true;
  }
  return hasChanged;
}

void RegionLayout::layOut(int32_t workers, Operators& operators) {
  workers_ = workers;
  size_t node = 0;
  try {
    for (node = 0; node < nodes_.size(); ++node) findShapes(node, operators);
    findLifetimes();
    for (node = nodes_.size(); node-- > 0;) {
      if (nodes_[node].runs) placeSource(node);
      if (nodes_[node].runs) placeParts(node);
    }
    for (node = 0; node < nodes_.size(); ++node) {
      if (nodes_[node].runs) settle(node);
    }
  } catch (...) {
    if (node >= nodes_.size()) throw;
    rethrowWith(ErrorCode::kPlugin, operators.label(node));
  }
  placeInArena();
}

void RegionLayout::readInputs(size_t node, Operators& operators) {
  const std::vector<int32_t>& inputs = graph_.nodes[node].inputs;
  NodeFormulas& formulas = nodes_[node].formulas;
  bool fits = true;
  for (size_t i = 0; i < inputs.size(); ++i) fits &= inputs[i] < 0 || formulas.fits(i, places_[inputs[i]].shape);
  if (!fits) {
    Signature signature = signatureOf(formulas.plan());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] >= 0)
        signature.inputs[i] = kindOf(Tensor(nullptr, graph_.tensors[inputs[i]].type, places_[inputs[i]].shape));
    }
    const int64_t room = formulas.room;
    formulas = operators.refit(node, signature);
    formulas.room = room;
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] < 0) continue;
    const Place& input = places_[inputs[i]];
    if (!formulas.fits(i, input.shape)) fail(ErrorCode::kPlugin, "it declares input {} at another rank than it has", i);
    if (formulas.plan().inputs[i].scalar_type != 0) {
      formulas.setHostValue(i, input.contents.data(), graph_.tensors[inputs[i]].type, input.shape);
    } else {
      formulas.setInput(i, input.shape, input.strides);
    }
  }
  formulas.evaluate(workers_, false);
}

void RegionLayout::findShapes(size_t node, Operators& operators) {
  const Dataflow::Step& step = stepOf(node);
  nodes_[node].runs = !step.isEarly;
  if (step.replaces > 0) {
    nodes_[node].runs = canReplace(node, operators);
    for (size_t replaced = node - step.replaces; nodes_[node].runs && replaced < node; ++replaced)
      nodes_[replaced].runs = false;
    return;
  }
  readInputs(node, operators);
  for (size_t i = 0; const int32_t tensor : graph_.nodes[node].outputs) {
    Place& output = places_[tensor];
    output.shape = nodes_[node].formulas.values().outputShape(i);
    output.bytes = static_cast<int64_t>(byteSizeOf(graph_.tensors[tensor].type, output.shape));
    output.strides = stridesOf(output.shape, planOf(node).outputs[i++].channels_last);
  }
  if (step.isEarly) runEarly(node, operators);
}

bool RegionLayout::canReplace(size_t node, Operators& operators) try {
  readInputs(node, operators);
  return nodes_[node].formulas.values().outputShape(0) == places_[graph_.nodes[node].outputs[0]].shape;
} catch (const Error& error) {
  if (error.code() != ErrorCode::kInvalidArgument) throw;
  return false;
}

void RegionLayout::runEarly(size_t node, Operators& operators) {
  const RegionGraph::Node& wiring = graph_.nodes[node];
  NodeFormulas& formulas = nodes_[node].formulas;
  for (size_t i = 0; i < wiring.inputs.size(); ++i) {
    if (wiring.inputs[i] < 0 || formulas.plan().inputs[i].scalar_type != 0) continue;
    Place& input = places_[wiring.inputs[i]];
    if (!StrideRule::of(formulas.plan().inputs[i]).takes(input.shape, input.strides))
      fail(ErrorCode::kInvalidEngine, "input {} has a layout that it cannot read", formulas.plan().inputs[i].name);
    formulas.operands()[i].data = input.contents.data();
  }
  for (size_t i = 0; i < wiring.outputs.size(); ++i) {
    Place& output = places_[wiring.outputs[i]];
    output.contents.resize(output.bytes);
    if (const int32_t alias = formulas.plan().outputs[i].alias; alias >= 0) {
      const std::vector<std::byte>& initial = places_[wiring.inputs[alias]].contents;
      std::copy_n(initial.begin(), std::min(initial.size(), output.contents.size()), output.contents.begin());
    }
    formulas.setOutput(i, output.shape, output.strides);
    formulas.output(i).data = output.contents.data();
  }
  formulas.evaluate(workers_, true);
  nodes_[node].workspaceBytes = formulas.values().get(formulas.plan().tactics[0].workspace, "the workspace", 0);
  operators.runEarly(node);
}

void RegionLayout::findLifetimes() {
  for (int32_t tensor = 0; tensor < std::ssize(places_); ++tensor) {
    Place& place = places_[tensor];
    place.root = tensor;
    place.offset = 0;
    place.maker = -1;
    place.isSettled = !isInArena(tensor);
    place.firstUse = SIZE_MAX;
  }
  for (size_t node = 0; node < nodes_.size(); ++node) {
    if (!nodes_[node].runs) continue;
    const RegionGraph::Node& wiring = graph_.nodes[node];
    for (size_t i = 0; i < wiring.inputs.size(); ++i) {
      if (wiring.inputs[i] >= 0 && !planOf(node).inputs[i].shape_only) places_[wiring.inputs[i]].lastUse = node;
      nodes_[node].formulas.setInPlace(i, false);
    }
    for (int32_t i = 0; i < std::ssize(wiring.outputs); ++i) {
      Place& output = places_[wiring.outputs[i]];
      output.maker = static_cast<int32_t>(node);
      output.makersOutput = i;
      output.firstUse = output.lastUse = node;
    }
  }
}

void RegionLayout::settle(size_t node) {
  const RegionGraph::Node& wiring = graph_.nodes[node];
  NodeFormulas& formulas = nodes_[node].formulas;
  const Plan& plan = formulas.plan();
  for (size_t i = 0; i < wiring.inputs.size(); ++i) {
    if (wiring.inputs[i] < 0 || plan.inputs[i].scalar_type != 0 || plan.inputs[i].shape_only) continue;
    const Place& input = places_[wiring.inputs[i]];
    if (!StrideRule::of(plan.inputs[i]).takes(input.shape, input.strides))
      fail(ErrorCode::kInvalidEngine, "input {} has a layout that it cannot read", plan.inputs[i].name);
    if (input.maker < 0 && isInArena(wiring.inputs[i]))
      fail(ErrorCode::kInvalidEngine, "input {} is made by a node that was replaced", plan.inputs[i].name);
    formulas.setInput(i, input.shape, input.strides);
  }
  if (placeViews(node)) {
    nodes_[node].runs = false;
    return;
  }
  for (size_t i = 0; i < wiring.outputs.size(); ++i) {
    placeOver(node, i);
    formulas.setOutput(i, places_[wiring.outputs[i]].shape, places_[wiring.outputs[i]].strides);
  }
  formulas.evaluate(workers_, true);
  for (size_t i = 0; i < wiring.outputs.size(); ++i) {
    if (formulas.values().outputShape(i) != places_[wiring.outputs[i]].shape)
      fail(ErrorCode::kPlugin, "the shape of output {} depends on a stride", plan.outputs[i].name);
  }
  nodes_[node].workspaceBytes = formulas.values().get(plan.tactics[0].workspace, "the workspace", 0);
}

void RegionLayout::placeInArena() {
  births_.clear();
  deaths_.clear();
  for (int32_t tensor = 0; tensor < std::ssize(places_); ++tensor) {
    const Place& place = places_[tensor];
    if (place.root != tensor || place.maker < 0 || !isInArena(tensor)) continue;
    births_.emplace_back(place.firstUse, tensor);
    deaths_.emplace_back(place.lastUse, tensor);
  }
  std::ranges::sort(births_);
  std::ranges::sort(deaths_);
  arena_.clear();
  auto birth = births_.begin();
  auto death = deaths_.begin();
  for (size_t index = 0; index < nodes_.size(); ++index) {
    for (; birth != births_.end() && birth->first == index; ++birth)
      places_[birth->second].start = arena_.take(places_[birth->second].bytes);
    if (Node& node = nodes_[index]; node.runs) {
      node.workspaceStart = arena_.take(node.workspaceBytes);
      arena_.giveBack(node.workspaceStart, node.workspaceBytes);
    }
    for (; death != deaths_.end() && death->first == index; ++death)
      arena_.giveBack(places_[death->second].start, places_[death->second].bytes);
  }
}

int32_t RegionLayout::copiedInto(size_t node, size_t output) const {
  const int32_t alias = planOf(node).outputs[output].alias;
  if (alias < 0) return -1;
  const Place& from = places_[graph_.nodes[node].inputs[alias]];
  const Place& to = places_[graph_.nodes[node].outputs[output]];
  return to.bytes == 0 || (from.root == to.root && from.offset == to.offset) ? -1 : alias;
}

}  // namespace ferrule::detail
