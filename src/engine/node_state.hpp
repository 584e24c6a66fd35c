#pragma once

#include <ferrule/device.hpp>
#include <ferrule/tensor.hpp>

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/bound_operator.hpp"
#include "engine/plan.hpp"

namespace ferrule::detail {

/// What one context remembers of one operator: its formulas' values at the latest shape, its kernels and its report.
class FERRULE_API NodeState {
 public:
  using Tensors = std::span<const Tensor* const>;

  /// `limits` are the target's, and must outlive it.
  NodeState(std::shared_ptr<const BoundOperator> op, const format::Limits& limits);

  const BoundOperator& op() const { return *op_; }

  /// Takes the inputs of the next run. Formulas are evaluated and checked only if what they read has changed.
  void setInputs(Tensors inputs, int32_t workers);

  /// With data-dependent sizes at their bounds.
  const Shape& outputShape(size_t output) const { return shapes_[output]; }
  size_t workspaceBytes() const { return workspaceBytes_; }

  /// `stream` is null on the CPU.
  void run(Tensors outputs, void* workspace, transport::Stream* stream, const FerruleThreads& threads);

  void runThreadsBackwards() {
    for (const LaunchState& each : launches_) each.kernel->runThreadsBackwards();
  }

  /// Whether a run writes sizes or faults. On a device they must be fetched, and the stream waited for.
  bool hasReport() const { return !op_->plan().sizes.empty() || !op_->plan().faults.empty(); }
  void fetchReport(transport::Stream& stream);
  /// Throws the fault in the report, once.
  void raiseFault();
  bool isDataDependent(size_t output) const;
  Shape reportedShape(size_t output) const;

 private:
  struct LaunchState {
    std::unique_ptr<transport::Kernel> kernel;
    transport::LaunchGeometry geometry;
    std::vector<transport::KernelArg> args;
  };
  struct NativeCall;

  void reset(std::shared_ptr<const BoundOperator> op);
  void evaluate(Tensors inputs);
  void launch(size_t index, const FerruleCall& call, transport::Stream* stream);

  const format::Limits& limits_;
  std::shared_ptr<const BoundOperator> op_;
  std::optional<PlanValues> formulas_;
  std::vector<DLTensor> inputs_;
  std::vector<DLTensor> outputs_;
  std::vector<int64_t> scalars_;
  std::vector<int64_t> values_;
  std::vector<Shape> shapes_;
  size_t workspaceBytes_ = 0;
  std::vector<LaunchState> launches_;
  std::vector<int64_t> report_;
  std::shared_ptr<transport::Memory> deviceReport_;
  std::vector<std::shared_ptr<const BoundOperator>> otherRanks_;
};

}  // namespace ferrule::detail
