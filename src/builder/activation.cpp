#include "builder/activation.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <string_view>

namespace ferrule::detail {
namespace {

constexpr size_t kMostNodes = 12;

/// A value as a function of x: `scale * g + shift`. Without a curve `g` is x. With one, it is
/// `curve(slope * x + intercept) + offset`, times x if it `isGated`.
struct Form {
  bool isLinear() const { return curve.empty(); }

  Form mapped(double factor, double addend) const {
    Form result = *this;
    result.scale *= factor;
    result.shift = shift * factor + addend;
    return result;
  }

  /// The curve of this form, which must be linear.
  std::optional<Form> through(std::string_view name, double low = -INFINITY, double high = INFINITY) const {
    return isLinear() ? std::optional(Form{name, scale, shift, low, high}) : std::nullopt;
  }

  std::string_view curve = {};
  double slope = 1;
  double intercept = 0;
  double least = -INFINITY;
  double most = INFINITY;
  double offset = 0;
  bool isGated = false;
  double scale = 1;
  double shift = 0;
};

/// `factor` must be a multiple of x.
std::optional<Form> productOf(const Form& factor, std::optional<Form> gate) {
  if (!gate || !factor.isLinear() || factor.shift != 0 || gate->isLinear() || gate->isGated || gate->scale == 0)
    return std::nullopt;
  gate->offset = std::exchange(gate->shift, 0) / gate->scale;
  gate->scale *= factor.scale;
  gate->isGated = true;
  return gate;
}

std::optional<Form> formOfUnary(const Graph& graph, const Node& node, const Form& x) {
  if (node.is("Relu")) return x.through("clamp", 0);
  if (node.is("Sigmoid")) return x.through("sigmoid");
  if (node.is("Erf")) return x.through("erf");
  if (node.is("LeakyRelu")) return x.through("leaky", fieldOf<float>(node, "alpha"));
  if (node.is("HardSigmoid"))
    return x.mapped(fieldOf<float>(node, "alpha"), fieldOf<float>(node, "beta")).through("clamp", 0, 1);
  if (node.is("HardSwish")) return productOf(x, x.mapped(1.0 / 6, 0.5).through("clamp", 0, 1));
  if (node.is("Swish")) return productOf(x, x.mapped(fieldOf<float>(node, "alpha"), 0).through("sigmoid"));
  if (node.is("Gelu") && fieldOf<std::string>(node, "approximate") == "none" && x.isLinear())
    return productOf(x, x.mapped(std::sqrt(0.5), 0).through("erf").value().mapped(0.5, 0.5));
  const auto bounds = node.is("Clip") ? boundsOfClip(graph, node) : std::nullopt;
  return bounds ? x.through("clamp", bounds->first, bounds->second) : std::nullopt;
}

std::optional<Form> formOf(const Graph& graph, const Node& node, const std::map<ValueId, Form>& forms, size_t rank) {
  const bool isArithmetic = node.is("Add") || node.is("Sub") || node.is("Mul") || node.is("Div");
  const auto first = forms.find(node.inputs[0]);
  if (!isArithmetic) return first != forms.end() ? formOfUnary(graph, node, first->second) : std::nullopt;
  const auto second = forms.find(node.inputs[1]);
  if (first != forms.end() && second != forms.end()) {
    if (!node.is("Mul")) return std::nullopt;
    return first->second.isLinear() ? productOf(first->second, second->second)
                                    : productOf(second->second, first->second);
  }
  const bool isFirst = first != forms.end();
  const Form& x = (isFirst ? first : second)->second;
  const std::optional<float> number = scalarOf(graph, node.inputs[isFirst ? 1 : 0], rank);
  if (!number || !std::isfinite(*number) || !std::isfinite(node.is("Div") ? 1 / *number : 0)) return std::nullopt;
  if (node.is("Add")) return x.mapped(1, *number);
  if (node.is("Sub")) return isFirst ? x.mapped(1, -*number) : x.mapped(-1, *number);
  if (node.is("Mul")) return x.mapped(*number, 0);
  return isFirst ? std::optional(x.mapped(1.0 / *number, 0)) : std::nullopt;
}

Fields fieldsOf(const Form& form) {
  Fields fields{{"curve", std::string(form.isLinear() ? "none" : form.curve)},
                {"gated", int64_t{form.isGated ? 1 : 0}}};
  const std::map<std::string, double> numbers{
      {"slope", form.slope},   {"intercept", form.intercept}, {"least", form.least}, {"most", form.most},
      {"offset", form.offset}, {"scale", form.scale},         {"shift", form.shift}};
  for (const auto& [name, number] : numbers) fields[name] = static_cast<float>(number);
  return fields;
}

}  // namespace

std::optional<Activation> findActivation(BodyEditor& editor, ValueId x) {
  const Graph& graph = editor.graph;
  std::map<ValueId, Form> forms{{x, {}}};
  std::set<size_t> waiting(editor.readersOf(x).begin(), editor.readersOf(x).end());
  std::vector<size_t> nodes;
  std::optional<Activation> found;
  while (!waiting.empty() && nodes.size() < kMostNodes) {
    const size_t index = waiting.extract(waiting.begin()).value();
    const Node* node = editor.at(index);
    if (node == nullptr || !isDenseFloat(graph, *node)) break;
    const std::optional<Form> form = formOf(graph, *node, forms, graph.values[x].dims.value().size());
    if (!form) break;
    nodes.push_back(index);
    const ValueId result = node->outputs[0];
    forms[result] = *form;
    if (waiting.empty()) found = {nodes, result, fieldsOf(*form)};
    waiting.insert(editor.readersOf(result).begin(), editor.readersOf(result).end());
  }
  return found;
}

}  // namespace ferrule::detail
