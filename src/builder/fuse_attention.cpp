/// Attention is a Softmax between two MatMuls. Exporters scale the queries, the keys or the scores, add a mask or
/// choose by one, and may put zeros in place of the NaN that a query gives if all its keys are masked.
#include <cmath>
#include <numeric>

#include "builder/body_editor.hpp"
#include "builder/passes.hpp"

namespace ferrule::detail {
namespace {

/// The result lies as the next layer reads it, with each query's heads side by side. The Transposes that lead there
/// are then views.
void replaceWith(BodyEditor& editor, const std::vector<size_t>& nodes, const Node& last, const char* type,
                 const std::vector<ValueId>& inputs, Fields fields) {
  const ValueId result = last.outputs[0];
  std::vector<int64_t> order(editor.graph.values[result].dims.value().size());
  const Node* next = editor.at(editor.readersOf(result).at(0));
  const bool swaps = order.size() >= 3 && next != nullptr && next->site == last.site;
  fields["swap_axes"] = int64_t{swaps ? 1 : 0};
  std::vector made{editor.make(last, type, inputs, swaps ? -1 : result, fields)};
  if (swaps && made[0].match.definition) {
    std::iota(order.begin(), order.end(), 0);
    std::swap(order.end()[-3], order.end()[-2]);
    made.push_back(editor.makeTranspose(last, made[0].outputs[0], result, order));
  }
  editor.replace(nodes, std::move(made));
}

class AttentionMatch {
 public:
  AttentionMatch(BodyEditor& editor, const Node& softmax) : editor_(&editor), nodes_{editor.indexOf(softmax)} {}

  /// Gives the MatMul that weighs the values, or null.
  const Node* takeWeighing(ValueId weights) {
    if (const std::vector<size_t>& readers = editor_->readersOf(weights); readers.size() == 2) {
      const Node* test = editor_->at(readers[0]);
      const Node* choice = test != nullptr && test->is("IsNaN") ? editor_->onlyReaderOf(test->outputs[0]) : nullptr;
      if (choice == nullptr || !choice->is("Where") || choice->inputs[2] != weights ||
          scalarOf(editor_->graph, choice->inputs[1], rankOf(weights)) != 0)
        return nullptr;
      nodes_.insert(nodes_.end(), readers.begin(), readers.end());
      fields_["zero_nan"] = int64_t{1};
      weights = choice->outputs[0];
    }
    const Node* product = editor_->onlyReaderOf(weights);
    if (product == nullptr || !product->is("MatMul") || product->inputs[1] == weights) return nullptr;
    nodes_.push_back(editor_->indexOf(*product));
    return product;
  }

  bool takeMaskedScores(ValueId scores) {
    const Node* masker = editor_->privateMakerOf(scores);
    if (masker == nullptr || !(masker->is("Add") || masker->is("Where"))) return takeScores(scores);
    const size_t first = masker->is("Add") ? 0 : 1;
    for (const size_t own : {first, first + 1}) {
      const ValueId other = masker->inputs[2 * first + 1 - own];
      const std::optional<float> fill = scalarOf(editor_->graph, other, rankOf(masker->inputs[own]));
      AttentionMatch trial = *this;
      if (other == masker->inputs[own] || (masker->is("Where") && !fill) || !trial.takeScores(masker->inputs[own]))
        continue;
      *this = trial;
      nodes_.push_back(editor_->indexOf(*masker));
      mask_ = masker->is("Add") ? other : masker->inputs[0];
      if (masker->is("Where")) fields_.insert({{"keep", int64_t{own == 1 ? 1 : 0}}, {"fill", fill.value()}});
      return true;
    }
    return false;
  }

  void replace(const Node& weighing) {
    fields_["scale"] = static_cast<float>(scale_);
    if (!std::isfinite(static_cast<float>(scale_))) return;
    replaceWith(*editor_, nodes_, weighing, "FusedAttention", {q_, k_, weighing.inputs[1], mask_}, fields_);
  }

 private:
  size_t rankOf(ValueId value) const { return editor_->graph.values[value].dims.value().size(); }

  /// Gives the value before the nodes that multiply or divide it by a number.
  ValueId takeScales(ValueId value) {
    for (const Node* maker = editor_->privateMakerOf(value); maker != nullptr; maker = editor_->privateMakerOf(value)) {
      if (!maker->is("Mul") && !maker->is("Div")) break;
      const size_t own = maker->is("Mul") && editor_->graph.values[maker->inputs[0]].constant ? 1 : 0;
      const std::optional<float> number = scalarOf(editor_->graph, maker->inputs[1 - own], rankOf(maker->inputs[own]));
      if (!number) break;
      scale_ = maker->is("Mul") ? scale_ * *number : scale_ / *number;
      nodes_.push_back(editor_->indexOf(*maker));
      value = maker->inputs[own];
    }
    return value;
  }

  bool takeScores(ValueId scores) {
    const Node* product = editor_->privateMakerOf(takeScales(scores));
    // Constant keys are a linear layer, whose weights are better packed.
    if (product == nullptr || !product->is("MatMul") || editor_->graph.values[product->inputs[1]].constant)
      return false;
    nodes_.push_back(editor_->indexOf(*product));
    q_ = takeScales(product->inputs[0]);
    k_ = takeScales(product->inputs[1]);
    return true;
  }

  BodyEditor* editor_;
  std::vector<size_t> nodes_;
  Fields fields_;
  double scale_ = 1;
  ValueId q_ = -1;
  ValueId k_ = -1;
  ValueId mask_ = -1;
};

void fuseAround(BodyEditor& editor, const Node& softmax) {
  const int64_t axis = fieldOf<int64_t>(softmax, "axis");
  if (axis != -1 && axis + 1 != std::ssize(editor.graph.values[softmax.outputs[0]].dims.value())) return;
  AttentionMatch match(editor, softmax);
  const Node* weighing = match.takeWeighing(softmax.outputs[0]);
  if (weighing != nullptr && match.takeMaskedScores(softmax.inputs[0])) match.replace(*weighing);
}

}  // namespace

void fuseAttention(Graph& graph, Matcher& matcher) {
  editEachNode(graph, matcher, [&](BodyEditor& editor, size_t index, const Node& node) {
    if (node.is("Softmax")) fuseAround(editor, node);
    if (node.is("Attention") && graph.values[node.outputs[0]].dims.value().size() == 4)
      replaceWith(editor, {index}, node, "Attention", node.inputs, node.match.instance->fields());
  });
}

}  // namespace ferrule::detail
