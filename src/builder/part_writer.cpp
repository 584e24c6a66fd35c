#include "builder/part_writer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "builder/onnx_inference.hpp"

namespace ferrule::detail {
namespace {

/// Later versions add only element types, which a runtime checks one by one; a number that it does not know, it
/// refuses.
constexpr int64_t kNewestIrVersion = 10;

/// Smaller constants stay in the ONNX, where the delegate's shape inference can read them.
constexpr size_t kExternalBytes = size_t{64} * 1024;

/// Whether ONNX's rule for a node contradicts the facts. With `ceil_mode` it does, and an `If` before opset 11 allows
/// its branches no different sizes. The delegate applies those rules to what it is told, and would refuse the part.
bool isMisjudged(const Graph& graph, const Node& node) {
  if (node.kind == Node::Kind::kRegion || node.schema == nullptr) return false;
  for (const Body& body : node.bodies) {
    if (std::ranges::any_of(body.nodes, [&](const Node& inner) { return isMisjudged(graph, inner); })) return true;
  }
  Node copy = node;
  const auto types = inferByOnnx(graph, copy, Case::kAny, [](Body& /*body*/, auto /*inputs*/) {});
  for (size_t i = 0; i < types.size(); ++i) {
    if (node.outputs[i] < 0) continue;
    if (types[i].value_case() == 0 && !node.bodies.empty()) return true;
    const pb::TypeProto facts = typeProtoOf(graph, node.outputs[i], Case::kAny);
    const auto& known = facts.tensor_type().shape().dim();
    const auto& judged = types[i].tensor_type().shape().dim();
    for (int axis = 0; axis < std::min(known.size(), judged.size()); ++axis) {
      const bool areNumbers = known[axis].has_dim_value() && judged[axis].has_dim_value();
      if (areNumbers && known[axis].dim_value() != judged[axis].dim_value()) return true;
    }
  }
  return false;
}

class PartWriter {
 public:
  explicit PartWriter(const Graph& graph) : graph_(graph) {}

  PartModel write(const Node& part) {
    hidesNumbers_ = std::ranges::any_of(part.inner, [&](const Node& node) { return isMisjudged(graph_, node); });
    model_.proto.set_ir_version(std::min(graph_.header->ir_version(), kNewestIrVersion));
    *model_.proto.mutable_opset_import() = graph_.header->opset_import();
    *model_.proto.mutable_functions() = graph_.header->functions();
    pb::GraphProto& proto = *model_.proto.mutable_graph();
    proto.set_name("part");
    for (const ValueId input : part.inputs) {
      if (graph_.values[input].isInitializer()) continue;
      model_.inputs.push_back(input);
      describe(input, *proto.add_input());
    }
    for (const ValueId output : part.outputs) describe(output, *proto.add_output());
    writeNodes(part.inner, part.outputs, proto);
    if (!model_.guests.empty()) importOpset(model_.proto, FERRULE_GUEST_DOMAIN);
    return std::move(model_);
  }

 private:
  /// Equal sizes get one name, from which the delegate's fusions see that they are equal.
  void describe(ValueId id, pb::ValueInfoProto& info) const {
    const Value& value = graph_.values[id];
    info.set_name(value.name);
    if (!value.isTyped()) return;
    *info.mutable_type() = typeProtoOf(graph_, id, Case::kAny);
    for (int axis = 0; !value.container && value.dims && axis < std::ssize(*value.dims); ++axis) {
      auto& dim = *info.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim(axis);
      if (!dim.has_dim_value()) {
        dim.set_dim_param(graph_.sizes->textOf((*value.dims)[axis]));
      } else if (hidesNumbers_) {
        dim.set_dim_param(fmt::format("size {}", dim.dim_value()));
      }
    }
  }

  /// The operators that have bodies read sizes from what those declare, so that is kept.
  void describePort(ValueId id, pb::ValueInfoProto& info) const {
    describe(id, info);
    if (const auto& declared = graph_.values[id].declared) *info.mutable_type() = *declared;
  }

  /// The name by which a node reads a value. A constant joins the main graph's initializers when it is first read.
  const std::string& read(ValueId id) {
    static const std::string kAbsent;
    if (id < 0) return kAbsent;
    const Value& value = graph_.values[id];
    if (!value.isInitializer() || !initializers_.insert(id).second) return value.name;
    pb::GraphProto& main = *model_.proto.mutable_graph();
    if (value.sparseConstant) {
      (*main.add_sparse_initializer() = *value.sparseConstant).mutable_values()->set_name(value.name);
    } else if (value.foreignConstant) {
      (*main.add_initializer() = *value.foreignConstant).set_name(value.name);
    } else if (value.constant.byteSize() < kExternalBytes) {
      *main.add_initializer() = makeTensorProto(value.name, value.constant);
    } else {
      *main.add_initializer() = stubOf(value);
      model_.weights.push_back(id);
    }
    return value.name;
  }

  static pb::TensorProto stubOf(const Value& value) {
    pb::TensorProto stub;
    stub.set_name(value.name);
    stub.set_data_type(value.element);
    stub.mutable_dims()->Assign(value.constant.shape().begin(), value.constant.shape().end());
    stub.set_data_location(pb::TensorProto::EXTERNAL);
    auto& location = *stub.add_external_data();
    location.set_key("location");
    location.set_value("engine");
    return stub;
  }

  void writeNodes(const std::vector<Node>& nodes, const std::vector<ValueId>& outputs, pb::GraphProto& proto) {
    const std::unordered_set<ValueId> described(outputs.begin(), outputs.end());
    for (const Node& node : nodes) {
      pb::NodeProto& written = *proto.add_node();
      written.set_name(node.name);
      if (node.kind == Node::Kind::kRegion) {
        writeGuest(node, written);
      } else {
        writeNode(node, written);
      }
      for (const ValueId output : node.outputs) {
        written.add_output(read(output));
        if (output >= 0 && graph_.values[output].isTyped() && !described.contains(output))
          describe(output, *proto.add_value_info());
      }
    }
  }

  void writeGuest(const Node& region, pb::NodeProto& written) {
    PartModel::Guest guest{region.type + "_" + std::to_string(model_.guests.size() + 1), &region};
    for (const ValueId input : region.inputs) {
      if (graph_.values[input].constant) continue;
      guest.inputs.push_back(input);
      written.add_input(read(input));
    }
    written.set_domain(FERRULE_GUEST_DOMAIN);
    written.set_op_type(guest.type);
    model_.guests.push_back(std::move(guest));
  }

  void writeNode(const Node& node, pb::NodeProto& written) {
    ++model_.opCounts[qualifiedName(node.domain, node.type)];
    written.set_domain(node.domain);
    written.set_op_type(node.type);
    for (const ValueId input : node.inputs) written.add_input(read(input));
    if (node.attributes) written.mutable_attribute()->Assign(node.attributes->begin(), node.attributes->end());
    for (const Body& body : node.bodies) {
      pb::AttributeProto& attribute = *written.add_attribute();
      attribute.set_name(body.attribute);
      attribute.set_type(pb::AttributeProto::GRAPH);
      attribute.mutable_g()->set_name(node.name + "/" + body.attribute);
      writeBody(body, *attribute.mutable_g());
    }
  }

  void writeBody(const Body& body, pb::GraphProto& proto) {
    for (const ValueId input : body.inputs) describePort(input, *proto.add_input());
    writeNodes(body.nodes, body.outputs, proto);
    const auto makers = makersIn(body.nodes);
    for (const ValueId output : body.outputs) {
      pb::ValueInfoProto& info = *proto.add_output();
      describePort(output, info);
      if (makers.contains(output) || std::ranges::count(body.inputs, output) > 0) continue;
      // A body cannot give out a value of an outer graph's as it is.
      info.set_name(fmt::format("{}/{}/output{}", graph_.values[output].name, proto.name(), proto.output_size()));
      pb::NodeProto& copy = *proto.add_node();
      copy.set_op_type("Identity");
      copy.add_input(read(output));
      copy.add_output(info.name());
    }
  }

  const Graph& graph_;
  PartModel model_;
  std::unordered_set<ValueId> initializers_;
  bool hidesNumbers_ = false;
};

}  // namespace

PartModel makePartModel(const Graph& graph, const Node& part) {
  return PartWriter(graph).write(part);
}

}  // namespace ferrule::detail
