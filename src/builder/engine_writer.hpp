#pragma once

#include <ferrule/builder.hpp>

#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "builder/matching.hpp"
#include "format/format.hpp"

namespace ferrule::detail {

/// Collects what an engine's targets share: its tensors, weights and libraries.
class EngineWriter {
 public:
  /// Declares the inputs and outputs. Throws for one of no known type.
  EngineWriter(const ImportedModel& model, const Analysis& analysis, const BuildOptions& options);

  /// A tensor of the main graph. Throws if it was `type`d otherwise before.
  int32_t value(const std::string& name, DataType type);
  /// The same, where inference found the type.
  int32_t value(const std::string& name);
  /// A tensor that only one node sees.
  int32_t privateValue(const std::string& name, DataType type);

  const std::string& nameOfValue(int32_t value) const { return description_.values[value].name; }

  int32_t segment(Blob bytes);
  std::unique_ptr<format::PluginT> plugin(const Creator& creator, bool hasOnlyKernels = false);
  void addTarget(std::unique_ptr<format::TargetT> target) { description_.targets.push_back(std::move(target)); }

  Blob finish();

 private:
  format::PortT port(const pb::ValueInfoProto& info, const char* role);

  const ImportedModel& model_;
  const Analysis& analysis_;
  const BuildOptions& options_;
  format::EngineT description_;
  std::vector<Blob> segments_;
  std::unordered_map<std::string, int32_t> values_;
  std::set<std::filesystem::path> libraries_;
};

}  // namespace ferrule::detail
