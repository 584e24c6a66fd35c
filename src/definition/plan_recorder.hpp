#pragma once

#include <ferrule/abi.h>

#include <ferrule/error.hpp>
#include <ferrule/expr_pool.hpp>

#include <exception>
#include <span>
#include <string_view>

#include "definition/instance.hpp"

namespace ferrule::detail {

/// The host's side of an operator's `define`: it checks each declaration and collects them into a plan. Each definition
/// is written over the one before, so that a run of similar nodes allocates nothing.
class PlanRecorder : public FerruleDefinition {
 public:
  PlanRecorder();

  /// With `onlyTactic`, the launches of the other tactics are left out.
  void begin(const Signature& signature, std::span<const Tensor> constants, std::string_view onlyTactic = {});

  /// Throws the first error of any declaration, else `status`. The result lasts until the next `begin`, and has not
  /// been validated.
  PlanWithCode& finish(FerruleStatus status);

 private:
  /// How many of each have been declared.
  struct Counts {
    size_t inputs = 0;
    size_t outputs = 0;
    size_t requirements = 0;
    size_t faults = 0;
    size_t tactics = 0;
    size_t launches = 0;  ///< Of the latest tactic.
  };

  template <class Body>
  static FerruleStatus guarded(FerruleDefinition* self, const Body& body) noexcept;

  int32_t idOf(const FerruleExpr* expr, const char* what) const;
  void addInput(const FerruleInputSpec& spec, FerruleInput& described);
  void addOutput(const FerruleOutputSpec& spec);
  void addTraits(const FerruleOutputTraits& traits, const FerruleExpr** strides);
  void describeList(const InputKind& given, format::PlanInputT& declared, FerruleInput& described);
  format::PlanInputT& declaredInput(int32_t index);
  Expr elementOf(int32_t list, int64_t index);
  void addTactic(const FerruleTactic& spec);
  void addLaunch(const char* kernel, const FerruleLaunchParams& params, std::span<const FerruleArg> args);
  void endTactic();

  std::span<const InputKind> signature_;
  std::string_view onlyTactic_;
  bool skipsLaunches_ = false;
  std::vector<DLTensor> constants_;
  ExprPool exprs_;
  PlanWithCode result_;
  Counts counts_;
  std::exception_ptr firstError_;
};

}  // namespace ferrule::detail
