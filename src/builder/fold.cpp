#include "builder/fold.hpp"

#include <ferrule/transport.hpp>

#include <algorithm>
#include <array>

#include "builder/matching.hpp"
#include "execution/runner.hpp"

namespace ferrule::detail {
namespace {

/// A result may always be this large, and beyond that this many times its inputs. The first bound is for a node that
/// only repeats elements, unless more folding follows.
constexpr int64_t kFreeBytesOfRepeats = 64 << 10;
constexpr int64_t kFreeBytes = 8 << 20;
constexpr int64_t kMostGrowth = 4;
/// All results together may add this much to twice the model's own constants.
constexpr int64_t kFreeBytesInAll = 64 << 20;

bool repeatsElements(const Node& node) {
  return (node.is("Expand") || node.is("Tile") || node.is("ConstantOfShape")) && !node.outputs.empty();
}

/// Runs the node on the host. `inputs` has a tensor for each that is present. Empty where it fails, which a run will
/// then report if it reaches the node.
std::vector<Tensor> compute(const Node& node, const std::vector<Tensor>& inputs) try {
  const Instance& own = *node.match.instance;
  const auto instance = std::make_shared<Instance>(own.creator(), own.fields(), inputs);
  Signature signature = signatureOf(inputs);
  signature.outputCount = node.outputs.size();
  const auto op = std::make_shared<BoundOperator>("", instance, signature, "", transport::hostDevice());
  instance->prepare(op->plan(), kHost);
  const auto program = Program::single(op, {}, 1);
  std::vector<Tensor> present;
  std::ranges::copy_if(inputs, std::back_inserter(present), &Tensor::operator bool);
  std::vector<Tensor> results(op->plan().outputs.size());
  Runner(*program).run(present, {}, results, nullptr);
  return results;
} catch (const Error&) {
  return {};
}

std::optional<std::vector<Size>> contentsOf(const Graph& graph, ValueId value) {
  const Value& input = graph.values[value];
  if (!input.constant) return input.contents;
  if (input.type() != DataType::kInt64 || std::cmp_greater(input.constant.count(), kLongestShapeValue))
    return std::nullopt;
  std::vector<Size> contents;
  for (const int64_t each : std::span(input.constant.data<int64_t>(), input.constant.count()))
    contents.push_back(graph.sizes->constant(each));
  return contents;
}

std::vector<Size> contentsOfShape(const Node& node, const std::vector<Size>& dims) {
  const auto bound = [&](const char* name, int64_t otherwise) {
    const int64_t given = node.attribute(name) != nullptr ? node.attribute(name)->i() : otherwise;
    return dims.begin() + std::clamp<int64_t>(given < 0 ? given + std::ssize(dims) : given, 0, std::ssize(dims));
  };
  return {bound("start", 0), std::max(bound("start", 0), bound("end", INT64_MAX))};
}

/// A node that only moves elements is run on their positions among all of its data.
void moveContents(Graph& graph, const Node& node) {
  std::vector<Size> all;
  std::vector<Tensor> inputs(node.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (node.inputs[i] < 0) continue;
    inputs[i] = graph.values[node.inputs[i]].constant;
    if (i > 0 && !node.is("Concat")) {
      if (!inputs[i]) return;
      continue;
    }
    const auto contents = contentsOf(graph, node.inputs[i]);
    if (!contents) return;
    inputs[i] = Tensor::empty(DataType::kInt64, Shape(graph.dimsOf(node.inputs[i]).value()));
    for (size_t k = 0; k < contents->size(); ++k) inputs[i].data<int64_t>()[k] = static_cast<int64_t>(all.size() + k);
    all.insert(all.end(), contents->begin(), contents->end());
  }
  const std::vector<Tensor> results = compute(node, inputs);
  for (size_t i = 0; i < std::min(results.size(), node.outputs.size()); ++i) {
    if (node.outputs[i] < 0) continue;
    auto& contents = graph.values[node.outputs[i]].contents.emplace();
    for (const int64_t position : std::span(results[i].data<int64_t>(), results[i].count()))
      contents.push_back(all.at(position));
  }
}

std::optional<std::vector<Size>> combinedContents(const Graph& graph, const Node& node, int32_t op) {
  const auto a = contentsOf(graph, node.inputs[0]);
  const auto b = contentsOf(graph, node.inputs[1]);
  if (!a || !b || graph.dimsOf(node.outputs[0]).value().size() > 1) return std::nullopt;
  std::vector<Size> contents;
  for (int64_t i = 0; i < graph.countOf(node.outputs[0]); ++i) {
    const Size left = (*a)[i % a->size()];
    const Size right = (*b)[i % b->size()];
    // ONNX rounds towards 0.
    if (op == FERRULE_EXPR_FLOOR_DIVIDE && (graph.sizes->leastOf(left) < 0 || graph.sizes->leastOf(right) <= 0))
      return std::nullopt;
    contents.push_back(graph.sizes->apply(op, left, right));
  }
  return contents;
}

}  // namespace

void inferContents(Graph& graph, const Node& node) {
  static constexpr std::array kMoves{"Concat", "Expand", "Flatten", "Gather", "Identity",  "Reshape",
                                     "Slice",  "Split",  "Squeeze", "Tile",   "Transpose", "Unsqueeze"};
  static constexpr std::array<std::pair<const char*, int32_t>, 4> kArithmetic{{{"Add", FERRULE_EXPR_ADD},
                                                                               {"Sub", FERRULE_EXPR_SUBTRACT},
                                                                               {"Mul", FERRULE_EXPR_MULTIPLY},
                                                                               {"Div", FERRULE_EXPR_FLOOR_DIVIDE}}};
  if (node.outputs[0] < 0 || graph.values[node.outputs[0]].type() != DataType::kInt64) return;
  auto& contents = graph.values[node.outputs[0]].contents;
  const auto& dims = graph.values[node.inputs[0]].dims;
  if (node.is("Shape") && dims) contents = contentsOfShape(node, *dims);
  if (node.is("Size") && dims) {
    contents = {graph.sizes->constant(1)};
    for (const Size dim : *dims) contents->front() = graph.sizes->apply(FERRULE_EXPR_MULTIPLY, contents->front(), dim);
  }
  if (node.is("Cast")) contents = contentsOf(graph, node.inputs[0]);
  if (std::ranges::any_of(kMoves, [&](const char* type) { return node.is(type); })) moveContents(graph, node);
  for (const auto& [type, op] : kArithmetic) {
    if (node.is(type)) contents = combinedContents(graph, node, op);
  }
}

Folder::Folder(Graph& graph) : graph_(graph), readsLeft_(graph.values.size()), growthLeft_(kFreeBytesInAll) {
  for (const Node& node : graph.main.nodes) forEachRead(node, [&](ValueId value) { ++readsLeft_[value]; });
  for (const ValueId output : graph.main.outputs) ++readsLeft_[output];
  for (const Node& node : graph.main.nodes) {
    for (const ValueId input : node.inputs) {
      const auto partners = partners_.find(input);
      if (partners != partners_.end()) partners->second.insert(node.inputs.begin(), node.inputs.end());
    }
    if (repeatsElements(node)) partners_[node.outputs[0]];
  }
  for (const Value& value : graph.values) growthLeft_ += 2 * static_cast<int64_t>(value.constant.byteSize());
}

bool Folder::fold(const Node& node) {
  if (!node.match.definition || !isRepeatable(node) || !(foldContents(node) || foldConstants(node))) return false;
  for (const ValueId input : node.inputs) {
    if (input < 0 || --readsLeft_[input] != 0 || graph_.values[input].isShortConstant()) continue;
    growthLeft_ += static_cast<int64_t>(graph_.values[input].constant.byteSize());
    graph_.values[input].constant = {};
  }
  const auto ghost = std::make_shared<const Node>(node.name, node.domain, node.type, node.inputs, node.outputs,
                                                  node.attributes, node.schema);
  for (const ValueId output : node.outputs) {
    if (output >= 0 && graph_.values[output].isShortConstant()) graph_.folded[output] = ghost;
  }
  return true;
}

bool Folder::foldContents(const Node& node) {
  if (node.outputs.size() != 1 || node.outputs[0] < 0) return false;
  const auto& contents = graph_.values[node.outputs[0]].contents;
  const auto isKnown = [&](Size size) { return graph_.sizes->valueOf(size).has_value(); };
  if (!contents || !std::ranges::all_of(*contents, isKnown)) return false;
  const Tensor constant = Tensor::empty(DataType::kInt64, Shape(graph_.dimsOf(node.outputs[0]).value()));
  std::ranges::transform(*contents, constant.data<int64_t>(),
                         [&](Size size) { return graph_.sizes->valueOf(size).value(); });
  graph_.setConstant(node.outputs[0], constant);
  return true;
}

/// Whether something reads the value, and all that do read only constants beside it.
bool Folder::leadsToConstants(ValueId value) const {
  const auto partners = partners_.find(value);
  const auto isKnown = [&](ValueId other) { return other < 0 || other == value || graph_.values[other].constant; };
  return partners != partners_.end() && !partners->second.empty() && std::ranges::all_of(partners->second, isKnown);
}

bool Folder::isAffordable(const Node& node) {
  int64_t read = 0;
  for (const ValueId input : node.inputs)
    read += input >= 0 ? static_cast<int64_t>(graph_.values[input].constant.byteSize()) : 0;
  const int64_t free = repeatsElements(node) && !leadsToConstants(node.outputs[0]) ? kFreeBytesOfRepeats : kFreeBytes;
  const int64_t most = std::min(std::max(free, kMostGrowth * read), growthLeft_);
  const PlanValues values = graph_.evaluate(node, Case::kAny);
  int64_t written = 0;
  try {
    for (size_t i = 0; i < node.match.plan().outputs.size() && written <= most; ++i)
      written += static_cast<int64_t>(byteSizeOf(fromOnnx(node.match.plan().outputs[i].type), values.outputShape(i)));
  } catch (const Error&) {
    return false;
  }
  if (written <= most) growthLeft_ -= written;
  return written <= most;
}

bool Folder::foldConstants(const Node& node) {
  std::vector<Tensor> inputs;
  for (const ValueId input : node.inputs) {
    if (input >= 0 && !graph_.values[input].constant) return false;
    inputs.push_back(input >= 0 ? graph_.values[input].constant : Tensor());
  }
  if (!isAffordable(node)) return false;
  const std::vector<Tensor> results = compute(node, inputs);
  if (results.size() < node.outputs.size()) return false;
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] >= 0) graph_.setConstant(node.outputs[i], results[i]);
  }
  return true;
}

}  // namespace ferrule::detail
