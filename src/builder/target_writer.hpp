#pragma once

#include <ferrule/builder.hpp>
#include <ferrule/device.hpp>

#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "builder/build_target.hpp"
#include "builder/engine_writer.hpp"
#include "builder/partition.hpp"
#include "builder/progress.hpp"
#include "builder/tactics.hpp"

namespace ferrule::detail {

/// Turns one target's stages into steps: a node for each operator, and a part of ONNX for each delegated stage.
class TargetWriter {
 public:
  TargetWriter(const ImportedModel& model, const Analysis& analysis, EngineWriter& engine, BuildTarget& target,
               CreatorHandle delegate, TacticChooser& tactics, Progress& progress);

  std::unique_ptr<format::TargetT> write(const std::vector<Stage>& stages);

 private:
  /// A guest's tensors are its delegate's, so the engine knows only its constants.
  std::unique_ptr<format::NodeT> writeNode(const pb::NodeProto& node, bool onDevice, bool isGuest);
  int32_t writeModule(const Match& match, size_t tactic, bool onDevice);
  std::unique_ptr<format::PartT> writePart(const Stage& stage, size_t index);
  void adoptGuests(pb::GraphProto& graph, format::PartT& part, std::map<std::string, int64_t>& opCounts,
                   const std::unordered_set<std::string>& free);
  void declareBorders(pb::GraphProto& graph, format::PartT& part, size_t index);

  const ImportedModel& model_;
  const Analysis& analysis_;
  EngineWriter& engine_;
  BuildTarget& built_;
  CreatorHandle delegate_;
  TacticChooser& tactics_;
  Progress& progress_;
  std::unique_ptr<format::TargetT> target_;
  std::map<std::pair<const FerruleModule*, bool>, int32_t> modules_;
  std::unordered_map<std::string, int32_t> plugins_;
  std::unordered_map<std::string, int32_t> plans_;
  std::unordered_map<std::string, size_t> lastReader_;
  std::unordered_map<std::string, const pb::TensorProto*> initializers_;
  std::unordered_map<std::string, const pb::SparseTensorProto*> sparseInitializers_;
  std::unordered_map<std::string, const pb::ValueInfoProto*> declared_;
};

}  // namespace ferrule::detail
