#pragma once

#include <ferrule/plugin/definition.hpp>

namespace ferrule::ops {

/// What decides the selection on a device. nms_common.h has the terms.
struct NmsArguments {
  plugin::Input boxes;
  plugin::Input scores;
  plugin::Input anchors;  ///< Any input, where the flags say that there are none.
  Expr groups;
  Expr groupsPerImage;
  Expr count;
  Expr labels;
  Expr flags;
  Expr most;
  int background;
  bool hasFloor;
  plugin::Arg floor;  ///< Candidates are above it.
  plugin::Arg iouThreshold;
};

/// Declares the portable tactic up to where each group's selection is in the workspace. The launches that write the
/// outputs follow.
void declareSelection(plugin::Definition& op, const NmsArguments& nms);

}  // namespace ferrule::ops
