#pragma once

#include <ferrule/device.hpp>
#include <ferrule/tensor.hpp>

#include <deque>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "binding/program.hpp"
#include "execution/node_state.hpp"
#include "execution/region_layout.hpp"
#include "execution/transfers.hpp"

namespace ferrule::detail {

/// One context's state of one region. A run at the shapes of the one before only sets the addresses that have changed.
class FERRULE_API Region final : private RegionLayout::Operators {
 public:
  using Tensors = std::span<const Tensor* const>;

  /// `program` must outlive it.
  Region(const Program& program, size_t index);

  const RegionGraph& graph() const { return graph_; }

  /// Takes the inputs of the next run, and lays the region out anew if its shapes depend on what has changed.
  void setInputs(Tensors inputs, int32_t workers);

  /// With data-dependent sizes at their bounds.
  const Shape& outputShape(size_t output) const { return layout_.place(graph_.outputs[output]).shape; }
  bool isDataDependent(size_t output) const;
  /// After the run, and once its reports have been read.
  Shape reportedShape(size_t output) const;
  size_t arenaBytes() const { return layout_.arenaBytes(); }

  /// `outputs` are dense, at their shapes, and `arena` is large enough.
  void setMemory(Tensors inputs, Tensors outputs, const std::shared_ptr<transport::Memory>& arena);

  /// The nodes that have work to do at these shapes, in order.
  std::span<const size_t> runningNodes() const { return running_; }
  void run(size_t node, Transfers& transfers, const FerruleThreads& threads);
  /// After a run, whether a data-dependent size did not fit. The region must then be prepared and run again.
  bool makeRoom();
  /// Writes the outputs that are arithmetic on shapes.
  void copyEarlyOutputs(Tensors outputs, Transfers& transfers) const;

  NodeState& node(size_t index) { return nodes_[index]; }
  std::span<DLTensor> operandsOf(size_t node) { return layout_.node(node).formulas.operands(); }

 private:
  /// An operand that lies in one of the region's inputs or outputs, or in the arena.
  struct Use {
    DLTensor* operand;
    int64_t offset;
    int64_t bytes;
  };

  struct Base {
    std::vector<Use> uses;
    void* data = nullptr;
    size_t byteOffset = 0;
  };

  std::string label(size_t node) const override { return nodes_[node].op().label(); }
  NodeFormulas refit(size_t node, const Signature& signature) override { return nodes_[node].refit(signature); }
  void runEarly(size_t node) override;

  void layOut(int32_t workers);
  void addUses(size_t node);
  void addUse(DLTensor& operand, int32_t tensor);
  void moveBase(Base& base, const Tensor& tensor) const;
  void moveArena(const std::shared_ptr<transport::Memory>& arena);

  const Program& program_;
  const RegionGraph& graph_;
  RegionLayout layout_;
  std::deque<NodeState> nodes_;
  std::vector<size_t> variables_;  ///< The inputs that are no constants.
  std::vector<size_t> running_;
  std::vector<size_t> earlyOutputs_;
  int32_t workers_ = 0;    ///< 0 while it is not laid out.
  bool isPlaced_ = false;  ///< Whether the operands have had addresses since then.
  bool hasCopies_ = false;

  std::vector<Base> bases_;  ///< The inputs, and then the outputs.
  std::vector<Use> arenaUses_;
  std::weak_ptr<transport::Memory> arena_;
  std::map<std::pair<int64_t, int64_t>, std::shared_ptr<void>> slices_;  ///< Of the arena, by offset and length.
  std::shared_ptr<void> earlyWorkspace_;
  int64_t earlyWorkspaceBytes_ = 0;
};

}  // namespace ferrule::detail
