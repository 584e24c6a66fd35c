/// Works out constants and arithmetic on shapes during the build, by the operators' own code.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "builder/graph.hpp"

namespace ferrule::detail {

class Folder {
 public:
  explicit Folder(Graph& graph);

  /// Makes constants of the node's outputs, and says so, if they are the same in every run and are not much larger
  /// than its inputs. The constants that nothing else reads are then let go of.
  bool fold(const Node& node);

 private:
  bool foldContents(const Node& node);
  bool foldConstants(const Node& node);
  bool leadsToConstants(ValueId value) const;
  bool isAffordable(const Node& node);

  Graph& graph_;
  std::vector<int32_t> readsLeft_;
  /// For each result of a node that repeats elements, the inputs of its readers.
  std::unordered_map<ValueId, std::unordered_set<ValueId>> partners_;
  int64_t growthLeft_ = 0;  ///< How many more bytes of constants it may make than it frees.
};

/// Sets the `contents` of the outputs of a node that is arithmetic on shapes, where they follow from its inputs'.
void inferContents(Graph& graph, const Node& node);

}  // namespace ferrule::detail
