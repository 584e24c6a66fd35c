#pragma once

#include <ferrule/registry.hpp>

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "builder/import.hpp"
#include "builder/pattern.hpp"

namespace ferrule::detail {

/// Puts operators in place of the patterns that they declare. Whether one takes its new node is known only once the
/// result is analysed, so this may be asked again.
class Fuser {
 public:
  explicit Fuser(const std::vector<CreatorHandle>& operators);

  /// Absent where there is nothing to replace.
  std::optional<pb::ModelProto> fuse(const ImportedModel& model);

  /// Asks about each node that the last `fuse` made, by its name. False if one was refused: its pattern is then not
  /// tried there again.
  bool confirm(const std::function<bool(const std::string&)>& isTaken);

 private:
  using Choice = std::pair<std::string, const Pattern*>;
  /// By the name of each node that goes: its replacement, if it has one.
  using Edits = std::unordered_map<std::string, std::optional<pb::NodeProto>>;

  void plan(const pb::GraphProto& graph, const GraphIndex& index, const pb::ModelProto& model, Edits& edits);

  std::unordered_map<std::string, std::vector<Pattern>> byLastType_;
  std::vector<Choice> made_;
  std::set<Choice> refused_;
};

}  // namespace ferrule::detail
