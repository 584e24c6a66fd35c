#include <fmt/ranges.h>

#include "builder/graph.hpp"

namespace ferrule::detail {
namespace {

class GraphPrinter {
 public:
  explicit GraphPrinter(const Graph& graph) : graph_(graph) {}

  std::string print(const Body& body, const std::string& indent) const {
    return fmt::format("{}inputs {}\n{}{}outputs {}\n", indent, listOf(body.inputs, true), print(body.nodes, indent),
                       indent, listOf(body.outputs, false));
  }

 private:
  std::string listOf(const std::vector<Size>& sizes) const {
    std::vector<std::string> texts;
    texts.reserve(sizes.size());
    for (const Size size : sizes) texts.push_back(graph_.sizes->textOf(size));
    return fmt::to_string(fmt::join(texts, ","));
  }

  std::string describe(const Value& value) const {
    std::string text = fmt::format("{}: {}", value.name, value.type() != DataType::kNone ? nameOf(value.type()) : "?");
    if (value.dims) text += "[" + listOf(*value.dims) + "]";
    if (value.contents) text += " {" + listOf(*value.contents) + "}";
    return text;
  }

  std::string listOf(const std::vector<ValueId>& values, bool withFacts) const {
    std::vector<std::string> texts(values.size());
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i] < 0) continue;
      const Value& value = graph_.values[values[i]];
      texts[i] = withFacts ? describe(value) : (value.isInitializer() ? "$" : "") + value.name;
    }
    return fmt::to_string(fmt::join(texts, ", "));
  }

  static std::string operatorOf(const Node& node) {
    if (node.kind == Node::Kind::kPlain) return qualifiedName(node.domain, node.type);
    return node.kind == Node::Kind::kRegion ? "region" : "part";
  }

  std::string print(const std::vector<Node>& nodes, const std::string& indent) const {
    std::string text;
    for (const Node& node : nodes) {
      const bool isChannelsLast = node.match.definition && node.match.plan().channels_last;
      text += fmt::format("{}{} = {}({}){}{}{}\n", indent, listOf(node.outputs, true), operatorOf(node),
                          listOf(node.inputs, false), node.isEarly ? " early" : "",
                          node.site == Site::kDevice ? " on device" : "", isChannelsLast ? " channels last" : "");
      text += print(node.inner, indent + "  ");
      for (const Body& body : node.bodies)
        text += indent + "  " + body.attribute + ":\n" + print(body, indent + "    ");
    }
    return text;
  }

  const Graph& graph_;
};

}  // namespace

std::string describeInputShapes(const Graph& graph, const Node& node) {
  std::string shapes;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Dims dims = node.inputs[i] >= 0 ? graph.dimsOf(node.inputs[i]) : std::nullopt;
    if (!dims || dims->empty()) continue;
    shapes += (shapes.empty() ? "; " : ", ") + node.match.plan().inputs[i].name + " is " + toString(*dims);
  }
  return shapes;
}

std::string listingOf(const Graph& graph) {
  return GraphPrinter(graph).print(graph.main, "  ");
}

}  // namespace ferrule::detail
