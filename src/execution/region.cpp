#include "execution/region.hpp"

#include <algorithm>

#include "core/fail.hpp"

namespace ferrule::detail {
namespace {

constexpr int64_t kDeviceAlignment = 256;

/// A context that has met more pieces of its arena than this for each operand forgets them.
constexpr size_t kMostSlicesForAUse = 8;

LayoutOptions optionsFor(const Program& program, const RegionGraph& graph) {
  if (!graph.onDevice) return {};
  const auto slices = static_cast<int64_t>(program.sliceAlignment);
  return {program.device->info().device, slices != 0 ? std::max(slices, LayoutOptions().alignment) : kDeviceAlignment};
}

}  // namespace

Region::Region(const Program& program, size_t index)
    : program_(program),
      graph_(program.schedule.regions[index]),
      layout_(graph_, program.flow, optionsFor(program, graph_)),
      bases_(graph_.inputs.size() + graph_.outputs.size()) {
  for (const RegionGraph::Node& node : graph_.nodes) {
    const auto& op = program.work[node.step].op;
    nodes_.emplace_back(op, program.limitsOf(*op));
    if (op->function() != nullptr && !graph_.onDevice) layout_.node(nodes_.size() - 1).formulas.room = 0;
  }
  for (size_t i = 0; i < graph_.inputs.size(); ++i) {
    if (program.flow.values[graph_.tensors[graph_.inputs[i]].value].constant < 0) variables_.push_back(i);
  }
  for (size_t i = 0; i < graph_.outputs.size(); ++i) {
    if (layout_.place(graph_.outputs[i]).isEarly) earlyOutputs_.push_back(i);
  }
}

void Region::setInputs(Tensors inputs, int32_t workers) {
  const int32_t earlier = std::exchange(workers_, 0);
  bool hasChanged = workers != earlier;
  if (hasChanged) {
    for (size_t i = 0; i < inputs.size(); ++i) layout_.setInput(i, *inputs[i]);
  } else {
    for (const size_t i : variables_) hasChanged |= layout_.setInput(i, *inputs[i]);
  }
  if (hasChanged) layOut(workers);
  workers_ = workers;
}

void Region::layOut(int32_t workers) {
  isPlaced_ = hasCopies_ = false;
  layout_.layOut(workers, *this);
  running_.clear();
  arenaUses_.clear();
  for (Base& base : bases_) base.uses.clear();
  for (size_t node = 0; node < nodes_.size(); ++node) {
    if (!layout_.node(node).runs) continue;
    try {
      nodes_[node].configure(layout_.node(node).formulas, workers);
    } catch (...) {
      rethrowWith(ErrorCode::kPlugin, label(node));
    }
    running_.push_back(node);
    addUses(node);
  }
}

void Region::runEarly(size_t node) {
  const RegionLayout::Node& laidOut = layout_.node(node);
  if (laidOut.workspaceBytes > earlyWorkspaceBytes_) {
    earlyWorkspace_ = allocateOnHost(laidOut.workspaceBytes);
    earlyWorkspaceBytes_ = laidOut.workspaceBytes;
  }
  nodes_[node].configure(laidOut.formulas, 1);
  nodes_[node].setWorkspace(earlyWorkspace_.get());
  nodes_[node].setQueue(nullptr, program_.threads);
  nodes_[node].call();
  nodes_[node].raiseFault();
}

void Region::addUses(size_t node) {
  const RegionGraph::Node& wiring = graph_.nodes[node];
  NodeFormulas& formulas = layout_.node(node).formulas;
  for (size_t i = 0; i < wiring.inputs.size(); ++i) {
    const format::PlanInputT& declared = formulas.plan().inputs[i];
    if (wiring.inputs[i] >= 0 && declared.scalar_type == 0 && !declared.shape_only)
      addUse(formulas.operands()[i], wiring.inputs[i]);
  }
  for (size_t i = 0; i < wiring.outputs.size(); ++i) {
    addUse(formulas.output(i), wiring.outputs[i]);
    hasCopies_ |= layout_.copiedInto(node, i) >= 0;
  }
}

void Region::addUse(DLTensor& operand, int32_t tensor) {
  const RegionLayout::Place& place = layout_.place(tensor);
  const RegionLayout::Place& root = layout_.place(place.root);
  const RegionGraph::Tensor& port = graph_.tensors[place.root];
  operand.byte_offset = 0;
  if (root.isEarly) {
    operand.data = const_cast<std::byte*>(root.contents.data()) + place.offset;
  } else if (layout_.isInArena(place.root)) {
    const int64_t bytes = spanOf(place.shape, place.strides) * static_cast<int64_t>(sizeOf(port.type));
    arenaUses_.push_back({&operand, root.start + place.offset, std::min(bytes, root.bytes - place.offset)});
  } else {
    bases_[port.input >= 0 ? port.input : graph_.inputs.size() + port.output].uses.push_back(
        {&operand, place.offset, 0});
  }
}

void Region::moveBase(Base& base, const Tensor& tensor) const {
  if (isPlaced_ && base.data == tensor.data() && base.byteOffset == tensor.byteOffset()) return;
  base.data = tensor.data();
  base.byteOffset = tensor.byteOffset();
  for (const Use& use : base.uses) {
    use.operand->data = static_cast<std::byte*>(base.data) + use.offset;
    use.operand->byte_offset = base.byteOffset;
  }
}

void Region::moveArena(const std::shared_ptr<transport::Memory>& arena) {
  const bool isSame = !arena_.owner_before(arena) && !arena.owner_before(arena_);
  if (isPlaced_ && isSame) return;
  isPlaced_ = false;
  if (!isSame || slices_.size() > kMostSlicesForAUse * (arenaUses_.size() + running_.size())) slices_.clear();
  arena_ = arena;
  const bool isSliced = graph_.onDevice && program_.sliceAlignment != 0;
  const auto addressOf = [&](int64_t offset, int64_t bytes) -> void* {
    if (!isSliced) return static_cast<std::byte*>(arena->handle) + offset;
    if (bytes == 0) return nullptr;
    std::shared_ptr<void>& slice = slices_[{offset, bytes}];
    if (!slice) slice = arena->slice(offset, bytes);
    return slice.get();
  };
  for (const Use& use : arenaUses_) use.operand->data = addressOf(use.offset, use.bytes);
  for (const size_t node : running_)
    nodes_[node].setWorkspace(addressOf(layout_.node(node).workspaceStart, layout_.node(node).workspaceBytes));
}

void Region::setMemory(Tensors inputs, Tensors outputs, const std::shared_ptr<transport::Memory>& arena) {
  moveArena(arena);
  if (isPlaced_) {
    for (const size_t i : variables_) moveBase(bases_[i], *inputs[i]);
  } else {
    for (size_t i = 0; i < inputs.size(); ++i) moveBase(bases_[i], *inputs[i]);
  }
  for (size_t i = 0; i < outputs.size(); ++i) moveBase(bases_[inputs.size() + i], *outputs[i]);
  isPlaced_ = true;
}

void Region::run(size_t node, Transfers& transfers, const FerruleThreads& threads) try {
  NodeState& state = nodes_[node];
  for (size_t i = 0; hasCopies_ && i < graph_.nodes[node].outputs.size(); ++i) {
    NodeFormulas& formulas = layout_.node(node).formulas;
    if (const int32_t input = layout_.copiedInto(node, i); input >= 0)
      transfers.copy(Tensor(formulas.output(i)), Tensor(formulas.operands()[input]));
  }
  if (graph_.onDevice) transfers.beforeDeviceWork(state);
  state.setQueue(graph_.onDevice ? transfers.stream() : nullptr, threads);
  state.call();
  if (state.hasReport() && !graph_.onDevice) state.raiseFault();
} catch (...) {
  rethrowWith(ErrorCode::kPlugin, label(node));
}

bool Region::makeRoom() {
  // A node with such a size is the last of its region.
  if (running_.empty() || !nodes_[running_.back()].hasReport() || graph_.onDevice) return false;
  const int64_t wanted = nodes_[running_.back()].largestExcess();
  int64_t& room = layout_.node(running_.back()).formulas.room;
  if (wanted <= room) return false;
  room = wanted + wanted / 2;
  workers_ = 0;
  return true;
}

void Region::copyEarlyOutputs(Tensors outputs, Transfers& transfers) const {
  for (const size_t i : earlyOutputs_) {
    const Tensor& output = *outputs[i];
    transfers.copy(output, Tensor(layout_.place(graph_.outputs[i]).contents.data(), output.type(), output.shape()));
  }
}

bool Region::isDataDependent(size_t output) const {
  const RegionLayout::Place& place = layout_.place(graph_.outputs[output]);
  return place.maker >= 0 && nodes_[place.maker].isDataDependent(place.makersOutput);
}

Shape Region::reportedShape(size_t output) const {
  const RegionLayout::Place& place = layout_.place(graph_.outputs[output]);
  try {
    return nodes_[place.maker].reportedShape(place.makersOutput);
  } catch (...) {
    rethrowWith(ErrorCode::kPlugin, label(place.maker));
  }
}

}  // namespace ferrule::detail
