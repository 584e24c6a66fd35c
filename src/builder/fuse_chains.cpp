/// On the CPU, elementwise nodes that feed only each other become one pass over memory, which can also upsample
/// what it reads.
#include <algorithm>
#include <array>
#include <set>

#include "builder/body_editor.hpp"
#include "builder/passes.hpp"

namespace ferrule::detail {
namespace {

/// The limits of an ElementwiseChain.
constexpr size_t kMostSteps = 8;
constexpr size_t kMostInputs = 8;

bool isStep(const Graph& graph, const Node* node) {
  static constexpr std::array kTypes{"Abs",       "Ceil", "Cos", "Floor", "Log",   "Neg",         "Pow",
                                     "Sin",       "Add",  "Div", "Erf",   "Exp",   "HardSigmoid", "HardSwish",
                                     "LeakyRelu", "Max",  "Min", "Mul",   "PRelu", "Reciprocal",  "Relu",
                                     "Sigmoid",   "Sqrt", "Sub", "Swish", "Tanh"};
  if (node == nullptr || node->site != Site::kHost || !isDenseFloat(graph, *node)) return false;
  if (node->is("Clip")) return boundsOfClip(graph, *node).has_value();
  return std::ranges::any_of(kTypes, [&](const char* type) { return node->is(type); }) && node->inputs.size() <= 2 &&
         graph.values[node->inputs.back()].type() == DataType::kFloat32;
}

std::span<const ValueId> operandsOf(const Node& step) {
  return std::span(step.inputs).first(step.is("Clip") ? 1 : step.inputs.size());
}

std::vector<ValueId> inputsOf(const BodyEditor& editor, const std::set<size_t>& steps) {
  std::vector<ValueId> inputs;
  for (const size_t step : steps) {
    for (const ValueId operand : operandsOf(*editor.at(step))) {
      if (!steps.contains(editor.makerOf(operand).value_or(SIZE_MAX)) && std::ranges::count(inputs, operand) == 0)
        inputs.push_back(operand);
    }
  }
  return inputs;
}

bool isReadOnlyBy(BodyEditor& editor, ValueId value, const std::set<size_t>& steps) {
  return std::ranges::all_of(editor.readersOf(value), [&](size_t reader) { return steps.contains(reader); });
}

/// A smaller tensor would be computed again for each element that it is broadcast to.
std::set<size_t> chainEndingIn(BodyEditor& editor, size_t last) {
  const Graph& graph = editor.graph;
  const auto countOf = [&](ValueId value) { return graph.countOf(value, Case::kGuessed); };
  std::set<size_t> steps{last};
  for (bool hasGrown = true; hasGrown && steps.size() < kMostSteps;) {
    hasGrown = false;
    for (const ValueId input : inputsOf(editor, steps)) {
      const std::optional<size_t> maker = editor.makerOf(input);
      if (!maker || !isStep(graph, editor.at(*maker)) || countOf(input) != countOf(editor.at(last)->outputs[0]) ||
          !isReadOnlyBy(editor, input, steps))
        continue;
      steps.insert(*maker);
      hasGrown = inputsOf(editor, steps).size() <= kMostInputs;
      if (hasGrown) break;
      steps.erase(*maker);
    }
  }
  return steps;
}

std::pair<float, float> coefficientsOf(const Graph& graph, const Node& step) {
  if (step.is("Clip")) return boundsOfClip(graph, step).value();
  const auto coefficient = [&](const char* name) {
    return step.match.instance->fields().contains(name) ? fieldOf<float>(step, name) : 0.0F;
  };
  return {coefficient("alpha"), coefficient("beta")};
}

/// The Resizes that a chain can do as it reads, by the positions of their results among its inputs.
struct Upsamplers {
  Upsamplers(BodyEditor& editor, const std::set<size_t>& steps, const std::vector<ValueId>& inputs) {
    for (int64_t i = 0; i < std::ssize(inputs); ++i) {
      const std::optional<size_t> maker = editor.makerOf(inputs[i]);
      const int64_t repeats = maker ? repeatsOf(editor.graph, *editor.at(*maker)) : 0;
      if (repeats == 0 || (!nodes.empty() && repeats != factor) || !isReadOnlyBy(editor, inputs[i], steps)) continue;
      nodes.push_back(maker.value());
      positions.push_back(i);
      factor = repeats;
    }
  }

  std::vector<size_t> nodes;
  std::vector<int64_t> positions;
  int64_t factor = 1;
};

void fuse(BodyEditor& editor, const std::set<size_t>& steps) {
  std::vector<ValueId> inputs = inputsOf(editor, steps);
  const Upsamplers upsamplers(editor, steps, inputs);
  if (steps.size() + upsamplers.nodes.size() == 1) return;
  std::vector<ValueId> values = inputs;
  std::string types;
  std::vector<int64_t> operands;
  std::vector<float> coefficients;
  for (const size_t index : steps) {
    const Node& step = *editor.at(index);
    types += (types.empty() ? "" : " ") + step.type;
    for (const ValueId operand : {operandsOf(step).front(), operandsOf(step).back()})
      operands.push_back(std::ranges::find(values, operand) - values.begin());
    const auto [alpha, beta] = coefficientsOf(editor.graph, step);
    coefficients.insert(coefficients.end(), {alpha, beta});
    values.push_back(step.outputs[0]);
  }
  const Fields fields{{"types", types},
                      {"operands", operands},
                      {"coefficients", coefficients},
                      {"upsampled", upsamplers.positions},
                      {"factor", upsamplers.factor}};
  std::vector<size_t> group = upsamplers.nodes;
  for (size_t i = 0; i < group.size(); ++i) inputs[upsamplers.positions[i]] = editor.at(group[i])->inputs[0];
  group.insert(group.end(), steps.begin(), steps.end());
  editor.replace(group, {editor.make(*editor.at(*steps.rbegin()), "ElementwiseChain", inputs, values.back(), fields)});
}

}  // namespace

void fuseChains(Graph& graph, Matcher& matcher, BuildTarget& target) {
  if (target.isFreestanding()) return;
  forEachBody(graph.main, [&](Body& body) {
    BodyEditor editor(graph, body, matcher);
    for (size_t last = editor.size(); last-- > 0;) {
      if (isStep(graph, editor.at(last))) fuse(editor, chainEndingIn(editor, last));
    }
    editor.finish();
  });
}

}  // namespace ferrule::detail
