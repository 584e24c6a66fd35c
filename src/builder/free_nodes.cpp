#include "builder/free_nodes.hpp"

#include <fmt/ranges.h>
#include <onnx/defs/schema.h>

#include <algorithm>

namespace ferrule::detail {
namespace {

/// Exporters repeat such constants under many names.
constexpr size_t kSmallConstantBytes = 64;

/// Numbers tensors so that two with one number are equal at every run.
class ValueNumbers {
 public:
  struct Value {
    size_t number = 0;
    bool isConstant = false;
  };

  explicit ValueNumbers(const ImportedModel& model) : constants_(model.constants) {}

  Value of(const std::string& name) {
    const auto [entry, isNew] = values_.try_emplace(name);
    if (!isNew) return entry->second;
    const auto constant = constants_.find(name);
    const bool isConstant = constant != constants_.end();
    if (!isConstant || constant->second.byteSize() > kSmallConstantBytes)
      return entry->second = {numberOf("named " + name), isConstant || name.empty()};
    const Tensor& tensor = constant->second;
    return entry->second = {numberOf("constant " + makeTensorProto("", tensor).SerializeAsString()), true};
  }

  void define(const std::string& name, const std::string& recipe, bool isConstant) {
    if (!name.empty()) values_[name] = {numberOf("made " + recipe), isConstant};
  }

 private:
  size_t numberOf(std::string recipe) { return numbers_.try_emplace(std::move(recipe), numbers_.size()).first->second; }

  const std::map<std::string, Tensor>& constants_;
  std::unordered_map<std::string, Value> values_;
  std::unordered_map<std::string, size_t> numbers_;
};

bool isRepeatable(const pb::NodeProto& node, const pb::ModelProto& model) {
  const pb::OpSchema* schema = schemaOf(node, model);
  return schema != nullptr && schema->GetNodeDeterminism() == pb::OpSchema::NodeDeterminism::Deterministic &&
         std::ranges::none_of(node.attribute(), [](const auto& each) { return each.has_g(); });
}

bool readsOnlyAFixedShape(const pb::NodeProto& node, const Analysis& analysis) {
  if ((node.op_type() != "Shape" && node.op_type() != "Size") || node.input_size() != 1) return false;
  const auto type = analysis.types.find(node.input(0));
  const Dims dims = type != analysis.types.end() ? dimsOf(type->second) : std::nullopt;
  return dims && std::ranges::count(*dims, -1) == 0;
}

}  // namespace

std::unordered_set<std::string> findFreeNodes(pb::GraphProto& part, const ImportedModel& model,
                                              const Analysis& analysis) {
  const auto isContested = [&](const pb::NodeProto& node) {
    const Match& match = analysis.matches.at(node.name());
    return match.isStandard && match.definition;
  };
  std::unordered_set<std::string> free;
  if (std::ranges::none_of(part.node(), isContested)) return free;

  ValueNumbers values(model);
  std::unordered_map<std::string, std::string> firstResults;
  for (pb::NodeProto& node : *part.mutable_node()) {
    if (!isRepeatable(node, model.proto)) continue;
    std::string recipe = fmt::format("{:?} {:?} {}", node.domain(), node.op_type(), node.output_size());
    bool isConstant = true;
    for (const std::string& input : node.input()) {
      recipe += fmt::format(" {}", values.of(input).number);
      isConstant &= values.of(input).isConstant;
    }
    isConstant |= readsOnlyAFixedShape(node, analysis);
    for (const pb::AttributeProto& attribute : node.attribute()) recipe += ";" + attribute.SerializeAsString();
    for (int i = 0; i < node.output_size(); ++i)
      values.define(node.output(i), fmt::format("{} {}", i, recipe), isConstant);
    if (!isContested(node) || node.output_size() != 1) continue;

    const auto [first, isFirst] = firstResults.try_emplace(recipe, node.output(0));
    if (isConstant || !isFirst) free.insert(node.name());
    if (isFirst) continue;
    node.clear_attribute();
    node.clear_domain();
    node.clear_input();
    node.set_op_type("Identity");
    node.add_input(first->second);
  }
  return free;
}

}  // namespace ferrule::detail
