#pragma once

#include <ferrule/abi.h>

#include <ferrule/error.hpp>
#include <ferrule/expr_pool.hpp>

#include <exception>
#include <span>

#include "engine/instance.hpp"

namespace ferrule::detail {

/// The host's side of an operator's `define`: it checks each declaration and collects them into a plan.
class DefinitionBuilder : public FerruleDefinition {
 public:
  DefinitionBuilder(std::span<const InputSignature> inputs, std::span<const Tensor> constants);

  /// Throws the first error of any declaration, else `status`.
  Definition finish(FerruleStatus status);

 private:
  template <class Body>
  static FerruleStatus guarded(FerruleDefinition* self, const Body& body) noexcept;

  int32_t idOf(const FerruleExpr* expr, const char* what) const;
  FerruleInput addInput(const FerruleInputSpec& spec);
  void addOutput(const FerruleOutputSpec& spec);
  void addTactic(const FerruleTactic& spec);
  void addLaunch(const char* kernel, const FerruleLaunchParams& params, std::span<const FerruleArg> args);

  std::span<const InputSignature> signature_;
  std::vector<DLTensor> constants_;
  ExprPool exprs_;
  Definition result_;
  std::exception_ptr firstError_;
};

}  // namespace ferrule::detail
