#include "builder/epilogue.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <set>
#include <string_view>

namespace ferrule::detail {
namespace {

constexpr size_t kLongestSpelling = 12;

/// A value as a function of x: `scale * g + shift`. Without a curve `g` is x, and there may be a square and a cube.
/// With one, it is `curve(cubic * x³ + slope * x + intercept) + offset`, times x if it `isGated`.
struct Form {
  bool isPolynomial() const { return curve.empty(); }
  bool isLinear() const { return isPolynomial() && square == 0 && cube == 0; }
  /// A tanh that is computed as a sigmoid less a half would lose its digits near 0.
  bool isEpilogue() const { return isPolynomial() ? isLinear() : !wasTanh || (shift == 0 && offset == 0); }

  Form mapped(double factor, double addend) const {
    Form result = *this;
    result.scale *= factor;
    result.square *= factor;
    result.cube *= factor;
    result.shift = shift * factor + addend;
    return result;
  }

  /// The curve of this form, which must be linear.
  std::optional<Form> through(std::string_view name, double low = -INFINITY, double high = INFINITY) const {
    return isLinear() ? std::optional(Form{name, scale, shift, low, high}) : std::nullopt;
  }

  /// As 2 * sigmoid(2 * x) - 1. This form may have a cube.
  std::optional<Form> throughTanh() const {
    if (!isPolynomial() || square != 0) return std::nullopt;
    return Form{.curve = "sigmoid",
                .slope = 2 * scale,
                .intercept = 2 * shift,
                .scale = 2,
                .shift = -1,
                .cubic = 2 * cube,
                .wasTanh = true};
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
  double cubic = 0;
  double square = 0;
  double cube = 0;
  bool wasTanh = false;
};

std::optional<Form> sumOfPolynomials(const Form& a, const Form& b) {
  if (!a.isPolynomial() || !b.isPolynomial() || (a.isLinear() && b.isLinear())) return std::nullopt;
  return Form{
      .scale = a.scale + b.scale, .shift = a.shift + b.shift, .square = a.square + b.square, .cube = a.cube + b.cube};
}

/// `a` must be linear.
std::optional<Form> productOfPolynomials(const Form& a, const std::optional<Form>& b) {
  if (!b || !a.isLinear() || !b->isPolynomial() || b->cube != 0) return std::nullopt;
  return Form{.scale = a.scale * b->shift + a.shift * b->scale,
              .shift = a.shift * b->shift,
              .square = a.scale * b->scale + a.shift * b->square,
              .cube = a.scale * b->square};
}

/// With a curve, `factor` must be a multiple of x.
std::optional<Form> productOf(const Form& factor, std::optional<Form> gate) {
  if (gate && gate->isPolynomial()) return productOfPolynomials(factor, gate);
  if (!gate || !factor.isLinear() || factor.shift != 0 || gate->isGated || gate->scale == 0) return std::nullopt;
  gate->offset = std::exchange(gate->shift, 0) / gate->scale;
  gate->scale *= factor.scale;
  gate->isGated = true;
  return gate;
}

std::optional<Form> formOfUnary(const Graph& graph, const Node& node, const Form& x, size_t rank) {
  if (node.is("Relu")) return x.through("clamp", 0);
  if (node.is("Sigmoid")) return x.through("sigmoid");
  if (node.is("Erf")) return x.through("erf");
  if (node.is("LeakyRelu")) return x.through("leaky", fieldOf<float>(node, "alpha"));
  if (node.is("HardSigmoid"))
    return x.mapped(fieldOf<float>(node, "alpha"), fieldOf<float>(node, "beta")).through("clamp", 0, 1);
  if (node.is("HardSwish")) return productOf(x, x.mapped(1.0 / 6, 0.5).through("clamp", 0, 1));
  if (node.is("Swish")) return productOf(x, x.mapped(fieldOf<float>(node, "alpha"), 0).through("sigmoid"));
  if (node.is("Tanh")) return x.throughTanh();
  if (node.is("Gelu") && x.isLinear() && x.shift == 0) {
    const double slope = std::sqrt(2 / std::numbers::pi) * x.scale;
    const std::optional<Form> gate =
        fieldOf<std::string>(node, "approximate") == "none"
            ? x.mapped(std::sqrt(0.5), 0).through("erf")
            : Form{.scale = slope, .cube = 0.044715 * slope * x.scale * x.scale}.throughTanh();
    return productOf(x, gate.value().mapped(0.5, 0.5));
  }
  if (node.is("Pow") && scalarOf(graph, node.inputs[1], rank) == 3)
    return productOfPolynomials(x, productOfPolynomials(x, x));
  if (node.is("Pow") && scalarOf(graph, node.inputs[1], rank) == 2) return productOfPolynomials(x, x);
  const auto bounds = node.is("Clip") ? boundsOfClip(graph, node) : std::nullopt;
  return bounds ? x.through("clamp", bounds->first, bounds->second) : std::nullopt;
}

std::optional<Form> formOf(const Graph& graph, const Node& node, const std::map<ValueId, Form>& forms, size_t rank) {
  const bool isArithmetic = node.is("Add") || node.is("Sub") || node.is("Mul") || node.is("Div");
  const auto first = forms.find(node.inputs[0]);
  if (!isArithmetic) return first != forms.end() ? formOfUnary(graph, node, first->second, rank) : std::nullopt;
  const auto second = forms.find(node.inputs[1]);
  if (first != forms.end() && second != forms.end()) {
    if (node.is("Add")) return sumOfPolynomials(first->second, second->second);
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
      {"offset", form.offset}, {"scale", form.scale},         {"shift", form.shift}, {"cubic", form.cubic}};
  for (const auto& [name, number] : numbers) fields[name] = static_cast<float>(number);
  return fields;
}

std::optional<Fusion> findActivation(BodyEditor& editor, ValueId x) {
  const Graph& graph = editor.graph;
  std::map<ValueId, Form> forms{{x, {}}};
  std::set<size_t> waiting(editor.readersOf(x).begin(), editor.readersOf(x).end());
  std::vector<size_t> nodes;
  std::optional<Fusion> found;
  while (!waiting.empty() && nodes.size() < kLongestSpelling) {
    const size_t index = waiting.extract(waiting.begin()).value();
    const Node* node = editor.at(index);
    if (node == nullptr || !isDenseFloat(graph, *node)) break;
    const std::optional<Form> form = formOf(graph, *node, forms, graph.values[x].dims.value().size());
    if (!form) break;
    nodes.push_back(index);
    const ValueId result = node->outputs[0];
    forms[result] = *form;
    if (waiting.empty() && form->isEpilogue()) found = {nodes, result, fieldsOf(*form)};
    waiting.insert(editor.readersOf(result).begin(), editor.readersOf(result).end());
  }
  return found;
}

}  // namespace

/// An epilogue works on a vector for each pixel, which a few filters do not fill. A dear curve is then quicker alone.
void Fusion::takeActivation(BodyEditor& editor, int64_t filters) {
  std::optional<Fusion> activation = findActivation(editor, result);
  if (!activation) return;
  const auto& curve = std::get<std::string>(activation->fields.at("curve"));
  if (filters <= kFewChannels && (curve == "sigmoid" || curve == "erf")) return;
  nodes.insert(nodes.end(), activation->nodes.begin(), activation->nodes.end());
  result = activation->result;
  fields.merge(activation->fields);
}

void Fusion::takeResidual(BodyEditor& editor, const char* place, const std::function<bool(ValueId)>& suits) {
  const Node* sum = editor.onlyReaderOf(result);
  if (residual >= 0 || sum == nullptr || !(sum->is("Add") || sum->is("Sum")) || sum->inputs.size() != 2) return;
  const ValueId other = otherInputOf(*sum, result);
  if (other == result || !suits(other)) return;
  nodes.push_back(editor.indexOf(*sum));
  residual = other;
  result = sum->outputs[0];
  fields["residual"] = std::string(place);
}

}  // namespace ferrule::detail
