/// Exporters spell a LayerNormalization or an RMSNormalization in up to nine nodes. The search starts from the mean of
/// the squares, which both have.
#include <algorithm>
#include <numeric>

#include "builder/body_editor.hpp"
#include "builder/passes.hpp"

namespace ferrule::detail {
namespace {

using Ints = std::vector<int64_t>;

/// Counted from the front, in order. Empty unless the node is a mean that keeps its axes, and those are constants.
Ints axesOfMean(const Graph& graph, const Node* node) {
  if (node == nullptr || !node->is("ReduceMean") || fieldOf<int64_t>(*node, "keepdims") == 0) return {};
  Ints axes = fieldOf<Ints>(*node, "axes");
  if (inputOr(*node, 1) >= 0) {
    const Tensor& listed = graph.values[node->inputs[1]].constant;
    if (listed.type() != DataType::kInt64) return {};
    axes.assign(listed.data<int64_t>(), listed.data<int64_t>() + listed.count());
  }
  const auto rank = std::ssize(graph.values[node->outputs[0]].dims.value());
  for (int64_t& axis : axes) axis += axis < 0 ? rank : 0;
  std::ranges::sort(axes);
  return axes;
}

class Normalization {
 public:
  Normalization(BodyEditor& editor, const Node& variance)
      : editor_(editor), graph_(editor.graph), variance_(variance), axes_(axesOfMean(graph_, &variance)) {}

  void fuse() {
    if (axes_.empty() || !takeSquare() || !findRow() || !takeDivision()) return;
    const bool hasMean = takeMean();
    ValueId scale = takeConstant("Mul");
    const ValueId bias = takeConstant("Add");
    if (scale < 0) {
      const Tensor ones = Tensor::empty(DataType::kFloat32, Shape(row_));
      std::fill_n(ones.data<float>(), ones.count(), 1);
      scale = editor_.addConstant(graph_.values[result_].name + "/ones", ones);
    }
    const char* type = hasMean ? "LayerNormalization" : "RMSNormalization";
    const Fields fields{{"axis", -std::ssize(axes_)}, {"epsilon", epsilon_}};
    if (endsWithRow()) {
      editor_.replace(nodes_, {editor_.make(variance_, type, {x_, scale, bias}, result_, fields)});
      return;
    }
    // An image that has its channels last is not copied for this.
    Ints forth(dims_.size());
    std::iota(forth.begin(), forth.end(), 0);
    Ints back = forth;
    std::rotate(forth.begin() + axes_[0], forth.begin() + axes_[0] + 1, forth.end());
    std::rotate(back.begin() + axes_[0], back.end() - 1, back.end());
    std::vector made{editor_.makeTranspose(variance_, x_, -1, forth)};
    made.push_back(editor_.make(variance_, type, {made[0].outputs[0], scale, bias}, -1, fields));
    made.push_back(editor_.makeTranspose(variance_, made[1].outputs[0], result_, back));
    editor_.replace(nodes_, std::move(made));
  }

 private:
  bool endsWithRow() const { return axes_[0] + std::ssize(axes_) == std::ssize(dims_); }
  std::optional<float> numberIn(ValueId value) const {
    return scalarOf(graph_, value, graph_.dimsOf(variance_.outputs[0]).value().size());
  }

  /// Moves on to the one reader of the result, if that has this type.
  const Node* take(const char* type) {
    const Node* reader = editor_.onlyReaderOf(result_);
    if (reader == nullptr || !reader->is(type)) return nullptr;
    nodes_.push_back(editor_.indexOf(*reader));
    previous_ = std::exchange(result_, reader->outputs[0]);
    return reader;
  }

  bool takeSquare() {
    const Node* square = editor_.privateMakerOf(variance_.inputs[0]);
    if (square == nullptr || !(square->is("Pow") || square->is("Mul"))) return false;
    x_ = square->inputs[0];
    nodes_ = {editor_.indexOf(*square), editor_.indexOf(variance_)};
    return square->is("Pow") ? numberIn(square->inputs[1]) == 2 : square->inputs[1] == x_;
  }

  /// The last axes or any one, whose sizes must be known.
  bool findRow() {
    dims_ = graph_.dimsOf(x_).value();
    if (dims_ != graph_.dimsOf(variance_.inputs[0]) || std::ranges::adjacent_find(axes_) != axes_.end()) return false;
    for (const int64_t axis : axes_) row_.push_back(dims_[axis]);
    return (axes_.size() == 1 || endsWithRow()) && std::ranges::min(row_) > 1;
  }

  bool takeDivision() {
    result_ = variance_.outputs[0];
    const Node* sum = take("Add");
    const std::optional<float> epsilon = sum != nullptr ? numberIn(otherInputOf(*sum, previous_)) : std::nullopt;
    if (!epsilon) return false;
    epsilon_ = *epsilon;
    if (const Node* power = take("Pow")) {
      if (numberIn(power->inputs[1]) != -0.5F) return false;
    } else {
      if (take("Sqrt") == nullptr) return false;
      const Node* quotient = take("Div");
      if (quotient != nullptr && quotient->inputs[0] == x_) return true;
      const bool inverts = quotient != nullptr ? numberIn(quotient->inputs[0]) == 1 : take("Reciprocal") != nullptr;
      if (!inverts) return false;
    }
    const Node* product = take("Mul");
    return product != nullptr && otherInputOf(*product, previous_) == x_;
  }

  bool takeMean() {
    const Node* difference = editor_.at(editor_.makerOf(x_).value_or(SIZE_MAX));
    if (difference == nullptr || !difference->is("Sub") || !isDenseFloat(graph_, *difference) ||
        editor_.readersOf(x_) != std::vector{nodes_.front(), nodes_.back()})
      return false;
    const Node* mean = editor_.privateMakerOf(difference->inputs[1]);
    if (axesOfMean(graph_, mean) != axes_ || mean->inputs[0] != difference->inputs[0]) return false;
    nodes_.insert(nodes_.end(), {editor_.indexOf(*mean), editor_.indexOf(*difference)});
    x_ = mean->inputs[0];
    return true;
  }

  /// A node of that type with a constant for each element of a row. Gives those in the row's shape, or -1.
  ValueId takeConstant(const char* type) {
    const Node* reader = editor_.onlyReaderOf(result_);
    if (reader == nullptr || !reader->is(type)) return -1;
    const Value& other = graph_.values[otherInputOf(*reader, result_)];
    const Shape& shape = other.constant.shape();
    if (!other.constant || shape.size() > dims_.size()) return -1;
    Ints given(dims_.size() - shape.size(), 1);
    given.insert(given.end(), shape.begin(), shape.end());
    Ints wanted(dims_.size(), 1);
    for (const int64_t axis : axes_) wanted[axis] = dims_[axis];
    if (given != wanted) return -1;
    take(type);
    return editor_.addConstant(other.name + "/row", Tensor(other.constant.data<float>(), Shape(row_)).copyTo("cpu://"));
  }

  BodyEditor& editor_;
  const Graph& graph_;
  const Node& variance_;
  Ints axes_;
  Ints dims_;
  Ints row_;
  std::vector<size_t> nodes_;
  ValueId x_ = -1;
  ValueId result_ = -1;
  ValueId previous_ = -1;  ///< The result before the last node was taken.
  float epsilon_ = 0;
};

}  // namespace

void fuseNormalizations(Graph& graph, Matcher& matcher) {
  editEachNode(graph, matcher, [](BodyEditor& editor, size_t /*index*/, const Node& node) {
    if (node.is("ReduceMean")) Normalization(editor, node).fuse();
  });
}

}  // namespace ferrule::detail
