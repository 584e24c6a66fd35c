/// Checks and evaluations of a plan that the builder, the loader and a run have in common.
#pragma once

#include <ferrule/device.hpp>
#include <ferrule/tensor.hpp>

#include <span>
#include <string>

#include "format/format.hpp"

namespace ferrule::detail {

/// Throws unless every index in the plan is in range, and its declarations make sense together.
void validate(const Plan& plan);

FERRULE_API std::string formulaText(const Plan& plan, int32_t formula);

/// Element `index` of a dense tensor of `type` on the host, as the formulas of a scalar or a list see it: an integer,
/// or a float's bits.
FERRULE_API int64_t hostValueOf(const void* data, DataType type, int64_t index, const format::PlanInputT& declared);

/// The sizes of a launch's arguments, with the floats filled in.
FERRULE_API std::vector<transport::KernelArg> argsOf(const Plan& plan, const format::LaunchT& launch);

/// Throws unless `module` has each kernel that the tactic launches, with parameters that fit its arguments.
FERRULE_API void checkLaunches(const Plan& plan, const format::TacticT& tactic, const transport::Module& module,
                               const std::string& moduleName);

/// A plan's formulas at one shape. In a build some values are not known: they read as -1 and pass every check.
class FERRULE_API PlanValues {
 public:
  /// `plan` must outlive it.
  explicit PlanValues(const Plan& plan) : plan_(&plan), evaluator_(plan.formulas) {}

  const Plan& plan() const { return *plan_; }
  Evaluator& evaluator() { return evaluator_; }
  bool isKnown(int32_t formula) const { return evaluator_[formula].state != Evaluator::State::kUnknown; }

  /// Throws for an overflow or a division by zero, and for a value outside `least`..`most`.
  int64_t get(int32_t formula, const char* what, int64_t least = INT64_MIN, int64_t most = INT64_MAX) const;

  /// The message of the first requirement that does not hold, or null.
  const std::string* brokenRequirement() const;

  Shape outputShape(size_t output) const;

  /// Throws for a parameter past `limits`. An empty grid is checked no further.
  transport::LaunchGeometry geometry(const format::LaunchT& launch, const transport::LaunchLimits& limits) const;

 private:
  const Plan* plan_;
  Evaluator evaluator_;
};

}  // namespace ferrule::detail
