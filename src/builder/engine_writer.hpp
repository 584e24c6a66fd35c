#pragma once

#include <ferrule/builder.hpp>

#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "builder/graph.hpp"
#include "format/format.hpp"

namespace ferrule::detail {

/// Collects what an engine's targets share: its tensors, weights and libraries.
class EngineWriter {
 public:
  /// Declares the inputs and outputs.
  EngineWriter(const Graph& graph, const BuildOptions& options);

  /// A value of the graph or of a target's copy of it; -1 for an absent one.
  int32_t value(const Graph& graph, ValueId id);
  /// An output that its node does not list.
  int32_t unusedValue(const std::string& name, int32_t type);

  int32_t segment(Blob bytes);
  std::unique_ptr<format::PluginT> plugin(const Creator& creator, bool hasOnlyKernels = false);
  void addTarget(std::unique_ptr<format::TargetT> target) { description_.targets.push_back(std::move(target)); }

  Blob finish();

 private:
  format::PortT port(const Graph& graph, ValueId id, const char* role);

  const BuildOptions& options_;
  format::EngineT description_;
  std::vector<Blob> segments_;
  std::unordered_map<std::string, int32_t> values_;
  std::set<std::filesystem::path> libraries_;
};

}  // namespace ferrule::detail
