/// The shapes of a region's tensors and their places in memory, for one set of inputs. It needs the nodes' plans
/// alone, so the same layout serves the CPU, devices and exported source.
#pragma once

#include <ferrule/tensor.hpp>

#include <span>
#include <string>
#include <vector>

#include "binding/schedule.hpp"
#include "definition/instance.hpp"
#include "execution/arena.hpp"
#include "execution/node_formulas.hpp"

namespace ferrule::detail {

struct LayoutOptions {
  DLDevice device = kHost;
  /// Of the blocks in the arena; and of views too, where the device's memory has no addresses.
  int64_t alignment = 64;
};

class FERRULE_API RegionLayout {
 public:
  /// What it asks of whoever has the nodes' code.
  class Operators {
   public:
    virtual ~Operators() = default;
    virtual std::string label(size_t node) const = 0;
    /// Gives the node's formulas for inputs of other ranks than they were made for, or throws.
    virtual NodeFormulas refit(size_t node, const Signature& signature) = 0;
    /// Computes an early node, whose operands are all set.
    virtual void runEarly(size_t node) = 0;
  };

  struct Place {
    Shape shape;
    Shape strides;
    int32_t root = 0;    ///< The tensor whose memory it lies in: itself, unless it is a view or a part.
    int64_t offset = 0;  ///< In bytes, within that.
    /// Of an early node's output, and of an input that shapes depend on.
    std::vector<std::byte> contents;
    bool isEarly = false;

    int32_t maker = -1;  ///< A node that is not early, and which of its outputs this is.
    int32_t makersOutput = 0;
    bool isSettled = false;  ///< Whether it is a part, holds parts, or is not the region's to place.

    // Of a root: the nodes between which it is in use, and its range of the arena.
    size_t firstUse = 0;
    size_t lastUse = 0;
    int64_t start = 0;
    int64_t bytes = 0;
  };

  struct Node {
    NodeFormulas formulas;
    bool runs = false;  ///< Not if it is early, replaced, or all views.
    int64_t workspaceStart = 0;
    int64_t workspaceBytes = 0;
  };

  /// `graph` and `flow` must outlive it.
  RegionLayout(const RegionGraph& graph, const Dataflow& flow, const LayoutOptions& options);

  /// Takes one of the region's inputs, and says whether the layout must change for it.
  bool setInput(size_t index, const Tensor& given);

  /// Throws where a node refuses its shapes.
  void layOut(int32_t workers, Operators& operators);

  const Place& place(int32_t tensor) const { return places_[tensor]; }
  Node& node(size_t index) { return nodes_[index]; }
  const Node& node(size_t index) const { return nodes_[index]; }
  int64_t arenaBytes() const { return arena_.size(); }
  bool isInArena(int32_t root) const {
    return graph_.tensors[root].input < 0 && graph_.tensors[root].output < 0 && !places_[root].isEarly;
  }

  /// The input whose contents must be copied to an output before its node runs, or -1.
  int32_t copiedInto(size_t node, size_t output) const;

 private:
  const Dataflow::Step& stepOf(size_t node) const { return flow_.steps[graph_.nodes[node].step]; }
  const Plan& planOf(size_t node) const { return nodes_[node].formulas.plan(); }
  int64_t elementSize(int32_t tensor) const { return static_cast<int64_t>(sizeOf(graph_.tensors[tensor].type)); }

  void findShapes(size_t node, Operators& operators);
  void readInputs(size_t node, Operators& operators);
  bool canReplace(size_t node, Operators& operators);
  void runEarly(size_t node, Operators& operators);
  void findLifetimes();
  void settle(size_t node);
  void placeInArena();

  // In region_sharing.cpp: the ways in which tensors come to share memory.
  bool canMove(int32_t tensor) const;
  void placeParts(size_t node);
  void placeSource(size_t node);
  bool placeViews(size_t node);
  bool canView(size_t node, size_t output) const;
  void placeOver(size_t node, size_t output);
  bool canOverwrite(size_t node, int32_t tensor, uint64_t allowedInputs) const;
  void share(int32_t tensor, int32_t other, int64_t elements, const Shape& strides);

  const RegionGraph& graph_;
  const Dataflow& flow_;
  LayoutOptions options_;
  int32_t workers_ = 1;
  std::vector<Place> places_;
  std::vector<Node> nodes_;
  ArenaPlanner arena_;
  std::vector<std::pair<size_t, int32_t>> births_;  ///< The roots in the arena, each with its first use.
  std::vector<std::pair<size_t, int32_t>> deaths_;
};

}  // namespace ferrule::detail
