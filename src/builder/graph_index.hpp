#pragma once

#include <map>
#include <string>
#include <string_view>
#include <unordered_map>

#include "builder/proto.hpp"

namespace ferrule::detail {

/// Who makes and reads each tensor of one graph, which must outlive it unchanged.
class GraphIndex {
 public:
  /// The main graph, with the data of its initializers.
  GraphIndex(const pb::GraphProto& graph, const std::map<std::string, Tensor>& constants);
  /// A graph in an attribute of one of `outer`'s nodes.
  GraphIndex(const pb::GraphProto& graph, const GraphIndex& outer);

  /// Null unless a node of this very graph makes it.
  const pb::NodeProto* makerOf(const std::string& name) const;
  /// How many times this graph's nodes and outputs name it.
  int readsOf(const std::string& name) const;
  /// Absent unless it is an initializer or a Constant's output, here or further out, or an Identity of one.
  Tensor constantOf(const std::string& name) const;

 private:
  struct Entry {
    const pb::NodeProto* maker = nullptr;
    const pb::TensorProto* initializer = nullptr;
    bool isDefined = false;
    int reads = 0;
  };

  void index(const pb::GraphProto& graph);

  const std::map<std::string, Tensor>* constants_ = nullptr;
  const GraphIndex* outer_ = nullptr;
  std::unordered_map<std::string, Entry> entries_;
};

}  // namespace ferrule::detail
