#include "builder/graph_index.hpp"

namespace ferrule::detail {

GraphIndex::GraphIndex(const pb::GraphProto& graph, const std::map<std::string, Tensor>& constants)
    : constants_(&constants) {
  index(graph);
}

GraphIndex::GraphIndex(const pb::GraphProto& graph, const GraphIndex& outer) : outer_(&outer) {
  index(graph);
  for (const pb::TensorProto& tensor : graph.initializer()) entries_[tensor.name()].initializer = &tensor;
}

void GraphIndex::index(const pb::GraphProto& graph) {
  for (const std::string& name : namesDefinedIn(graph)) entries_[name].isDefined = true;
  for (const pb::NodeProto& node : graph.node()) {
    for (const std::string& name : namesReadBy(node)) ++entries_[name].reads;
    for (const std::string& name : node.output()) entries_[name].maker = &node;
  }
  for (const pb::ValueInfoProto& output : graph.output()) ++entries_[output.name()].reads;
  entries_.erase("");
}

const pb::NodeProto* GraphIndex::makerOf(const std::string& name) const {
  const auto entry = entries_.find(name);
  return entry != entries_.end() ? entry->second.maker : nullptr;
}

int GraphIndex::readsOf(const std::string& name) const {
  const auto entry = entries_.find(name);
  return entry != entries_.end() ? entry->second.reads : 0;
}

Tensor GraphIndex::constantOf(const std::string& name) const {
  const pb::NodeProto* maker = makerOf(name);
  const bool isCopy = maker != nullptr && maker->op_type() == "Identity" && maker->input_size() == 1;
  const std::string& source = isCopy ? maker->input(0) : name;
  const auto entry = entries_.find(source);
  if (entry == entries_.end() || !entry->second.isDefined)
    return outer_ != nullptr ? outer_->constantOf(source) : Tensor();
  if (entry->second.initializer != nullptr) return readTensorProto(*entry->second.initializer);
  if (entry->second.maker != nullptr && entry->second.maker->op_type() == "Constant") {
    pb::NodeProto copy = *entry->second.maker;
    const auto constant = takeConstant(copy);
    return constant ? readTensorProto(*constant) : Tensor();
  }
  return constants_ != nullptr && constants_->contains(source) ? constants_->at(source) : Tensor();
}

}  // namespace ferrule::detail
