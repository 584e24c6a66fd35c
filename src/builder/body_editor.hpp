#pragma once

#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "builder/graph.hpp"
#include "builder/matching.hpp"

namespace ferrule::detail {

/// Replaces groups of a body's nodes with dense operators. Nodes keep their positions until `finish`, and `readersOf`
/// tells who read a value before any edit.
class BodyEditor {
 public:
  BodyEditor(Graph& edited, Body& body, Matcher& matcher);

  size_t size() const { return nodes_.size(); }
  /// Null for a node that has been replaced, and for one past the last, which stands for the body's outputs.
  const Node* at(size_t index) const { return index < nodes_.size() && !isGone_[index] ? &nodes_[index] : nullptr; }
  /// Each once, in order.
  const std::vector<size_t>& readersOf(ValueId value) { return readers_[value]; }
  std::optional<size_t> makerOf(ValueId value) const;
  /// The position of one of the body's nodes.
  size_t indexOf(const Node& node) const { return &node - nodes_.data(); }
  /// These two give null unless the value has just one reader, and the node is one that `isDenseFloat`.
  const Node* onlyReaderOf(ValueId value);
  const Node* privateMakerOf(ValueId value);

  /// A node of the dense operator `type`, with the name and site of `model`. It has no definition if that refuses. An
  /// output of -1 becomes a new value.
  Node make(const Node& model, const std::string& type, std::vector<ValueId> inputs, ValueId output,
            const Fields& fields, TensorLayout layout = TensorLayout::kPlanar);
  ValueId addConstant(const std::string& name, const Tensor& constant);

  /// A Transpose of `input`, made in the same way.
  Node makeTranspose(const Node& model, ValueId input, ValueId output, const std::vector<int64_t>& order) {
    return make(model, "Transpose", {input}, output, {{"perm", order}});
  }

  /// Puts `made` where the last of `group` was, if each has a definition, and says whether it did.
  bool replace(const std::vector<size_t>& group, std::vector<Node> made);
  void finish();

  Graph& graph;

 private:
  std::vector<Node>& nodes_;
  Matcher& matcher_;
  std::unordered_map<ValueId, size_t> makers_;
  std::unordered_map<ValueId, std::vector<size_t>> readers_;
  std::vector<bool> isGone_;
  std::map<size_t, std::vector<Node>> added_;
};

/// Whether the node is a standard one on float32 that a dense operator runs, with its ranks known.
bool isDenseFloat(const Graph& graph, const Node& node);

/// Calls `edit` for each such node of each body, in order, unless an earlier call has replaced it.
void editEachNode(Graph& graph, Matcher& matcher,
                  const std::function<void(BodyEditor& editor, size_t index, const Node& node)>& edit);

/// The number in a float32 constant of one element and at most `rank` axes.
std::optional<float> scalarOf(const Graph& graph, ValueId value, size_t rank);

template <class T>
const T& fieldOf(const Node& node, const char* name) {
  return std::get<T>(node.match.instance->fields().at(name));
}

/// The input of a node of two that is not `known`, or `known` where both are.
inline ValueId otherInputOf(const Node& node, ValueId known) {
  return node.inputs[node.inputs[0] == known ? 1 : 0];
}

/// -1 where the node lacks it.
inline ValueId inputOr(const Node& node, size_t index) {
  return index < node.inputs.size() ? node.inputs[index] : -1;
}

/// A field that is a list, or `count` times `otherwise` where that is empty.
inline std::vector<int64_t> listOr(const Node& node, const char* field, size_t count, int64_t otherwise) {
  const auto& listed = fieldOf<std::vector<int64_t>>(node, field);
  return listed.empty() ? std::vector<int64_t>(count, otherwise) : listed;
}

/// The bounds of a Clip, where they are constants.
std::optional<std::pair<float, float>> boundsOfClip(const Graph& graph, const Node& clip);

}  // namespace ferrule::detail
