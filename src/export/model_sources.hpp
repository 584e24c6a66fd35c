/// The text of an exported model.
#pragma once

#include <string>

#include "codegen/toolchain.hpp"
#include "export/static_plan.hpp"

namespace ferrule::detail {

/// Every file but the weights'. `name` is a C identifier.
SourceFiles modelSources(const StaticPlan& plan, const format::TargetT& target, const ProcessorTarget& processor,
                         const std::string& name);

/// NAME_weights.c.
std::string weightsSource(const std::string& weights, const std::string& name);

/// What the Makefile compiles each file with, beyond the target's flags.
const std::vector<std::string>& exportFlags();

}  // namespace ferrule::detail
