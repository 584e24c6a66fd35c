/// The text of an exported model.
#pragma once

#include <string>

#include "codegen/toolchain.hpp"
#include "export/static_plan.hpp"

namespace ferrule::detail {

/// Near the start of each file that has the model's name.
inline constexpr std::string_view kExportMark = "Exported by Ferrule.";

/// Every file but the weights'. `name` is a C identifier.
SourceFiles modelSources(const StaticPlan& plan, const format::TargetT& target, const ProcessorTarget& processor,
                         const std::string& name);

/// NAME_weights.c.
std::string weightsSource(const std::string& weights, const std::string& name);

/// What NAME.mk compiles each file with, beyond the target's flags.
const std::vector<std::string>& exportFlags();

}  // namespace ferrule::detail
