#include "builder/body_editor.hpp"

#include <algorithm>

namespace ferrule::detail {

BodyEditor::BodyEditor(Graph& edited, Body& body, Matcher& matcher)
    : graph(edited), nodes_(body.nodes), matcher_(matcher), makers_(makersIn(nodes_)), isGone_(nodes_.size()) {
  const auto add = [&](ValueId value, size_t reader) {
    std::vector<size_t>& readers = readers_[value];
    if (readers.empty() || readers.back() != reader) readers.push_back(reader);
  };
  for (size_t i = 0; i < nodes_.size(); ++i) forEachRead(nodes_[i], [&](ValueId value) { add(value, i); });
  for (const ValueId output : body.outputs) add(output, nodes_.size());
}

std::optional<size_t> BodyEditor::makerOf(ValueId value) const {
  const auto maker = makers_.find(value);
  return maker != makers_.end() && !isGone_[maker->second] ? std::optional(maker->second) : std::nullopt;
}

const Node* BodyEditor::onlyReaderOf(ValueId value) {
  const Node* reader = readersOf(value).size() == 1 ? at(readersOf(value)[0]) : nullptr;
  return reader != nullptr && isDenseFloat(graph, *reader) ? reader : nullptr;
}

const Node* BodyEditor::privateMakerOf(ValueId value) {
  const Node* maker = readersOf(value).size() == 1 ? at(makerOf(value).value_or(SIZE_MAX)) : nullptr;
  return maker != nullptr && isDenseFloat(graph, *maker) ? maker : nullptr;
}

Node BodyEditor::make(const Node& model, const std::string& type, std::vector<ValueId> inputs, ValueId output,
                      const Fields& fields, TensorLayout layout) {
  const bool isNew = output < 0;
  if (isNew) output = graph.addValue(graph.values[model.outputs[0]].name + "/" + type);
  Node node{model.name, "", type, std::move(inputs), {output}, nullptr, model.schema};
  node.site = model.site;
  const CreatorHandle creator = newestCreator(matcher_.operators(), kDenseDomain, type);
  if (creator) matcher_.match(graph, node, creator, fields, layout);
  node.match.isDense = true;
  if (isNew && node.match.definition) {
    graph.values[output].element = node.match.plan().outputs[0].type;
    graph.values[output].dims = graph.outputDimsOf(node)[0];
  }
  return node;
}

ValueId BodyEditor::addConstant(const std::string& name, const Tensor& constant) {
  const ValueId value = graph.addValue(name);
  graph.setConstant(value, constant);
  return value;
}

bool BodyEditor::replace(const std::vector<size_t>& group, std::vector<Node> made) {
  if (!std::ranges::all_of(made, [](const Node& node) { return node.match.definition != nullptr; })) return false;
  for (const size_t index : group) isGone_[index] = true;
  added_[std::ranges::max(group)] = std::move(made);
  return true;
}

void BodyEditor::finish() {
  if (added_.empty()) return;
  std::vector<Node> edited;
  for (size_t i = 0; i < nodes_.size(); ++i) {
    if (!isGone_[i]) edited.push_back(std::move(nodes_[i]));
    if (const auto added = added_.find(i); added != added_.end())
      std::ranges::move(added->second, std::back_inserter(edited));
  }
  nodes_ = std::move(edited);
}

bool isDenseFloat(const Graph& graph, const Node& node) {
  return node.site != Site::kDelegate && node.match.isDense && node.match.definition && !node.match.isRankGuessed &&
         !node.isEarly && node.outputs.size() == 1 && node.outputs[0] >= 0 &&
         graph.values[node.outputs[0]].type() == DataType::kFloat32 && graph.values[node.outputs[0]].dims;
}

void editEachNode(Graph& graph, Matcher& matcher, const std::function<void(BodyEditor&, size_t, const Node&)>& edit) {
  forEachBody(graph.main, [&](Body& body) {
    BodyEditor editor(graph, body, matcher);
    for (size_t i = 0; i < editor.size(); ++i) {
      if (const Node* node = editor.at(i); node != nullptr && isDenseFloat(graph, *node)) edit(editor, i, *node);
    }
    editor.finish();
  });
}

std::optional<float> scalarOf(const Graph& graph, ValueId value, size_t rank) {
  const Tensor& constant = graph.values[value].constant;
  const bool isScalar =
      constant.type() == DataType::kFloat32 && constant.count() == 1 && constant.shape().size() <= rank;
  return isScalar ? std::optional(*constant.data<float>()) : std::nullopt;
}

std::optional<std::pair<float, float>> boundsOfClip(const Graph& graph, const Node& clip) {
  const auto boundOf = [&](size_t input, const char* field) {
    const ValueId bound = inputOr(clip, input);
    return bound >= 0 ? scalarOf(graph, bound, kMaxRank) : fieldOf<float>(clip, field);
  };
  const std::optional<float> least = boundOf(1, "min");
  const std::optional<float> most = boundOf(2, "max");
  return least && most ? std::optional(std::pair(*least, *most)) : std::nullopt;
}

}  // namespace ferrule::detail
