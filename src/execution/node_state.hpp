#pragma once

#include <ferrule/device.hpp>
#include <ferrule/tensor.hpp>

#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "binding/bound_operator.hpp"
#include "format/plan.hpp"

namespace ferrule::detail {

/// What one context remembers of one operator: its formulas' values at the latest shape, its kernels and its report.
class FERRULE_API NodeState {
 public:
  using Tensors = std::span<const Tensor* const>;

  /// `limits` are the target's, and must outlive it.
  NodeState(std::shared_ptr<const BoundOperator> op, const format::Limits& limits);
  NodeState(const NodeState&) = delete;
  NodeState& operator=(const NodeState&) = delete;

  const BoundOperator& op() const { return *op_; }

  /// Takes the inputs of the next run. Formulas are evaluated and checked only if what they read has changed.
  void setInputs(Tensors inputs, int32_t workers) {
    bool isAsBefore = workers == call_.workers;
    for (size_t i = 0; isAsBefore && i < inputs.size(); ++i) isAsBefore = takeIfAsBefore(i, *inputs[i]);
    if (!isAsBefore) reshape(inputs, workers);
  }

  /// With data-dependent sizes at their bounds.
  const Shape& outputShape(size_t output) const { return shapes_[output]; }
  size_t workspaceBytes() const { return workspaceBytes_; }

  /// `outputs` are dense, at their shapes. `stream` is null on the CPU.
  void run(Tensors outputs, void* workspace, transport::Stream* stream, const FerruleThreads& threads) {
    for (size_t i = 0; i < outputs.size(); ++i) setAddress(operands_[scalars_.size() + i], *outputs[i]);
    setResources(workspace, stream, threads);
    call();
  }

  // The parts of `run`, for a caller that repeats the last alone.
  /// What the tactic is given: the inputs, and then the outputs.
  DLTensor& operand(size_t index) { return operands_[index]; }

  void setResources(void* workspace, transport::Stream* stream, const FerruleThreads& threads) {
    call_.workspace = workspace;
    call_.queue = stream;
    call_.threads = &threads;
    if (stream != nullptr && !deviceReport_) makeDeviceReport(*stream);
  }

  void call() {
    if (call_.queue == nullptr && hasReport_) clearReport();
    call_.queue == nullptr&& function_ != nullptr ? callOnHost() : enqueue();
  }

  /// The same, for a native tactic on the CPU that reports nothing.
  void callOnHost() const {
    if (const FerruleStatus status = function_(self_, &call_)) failWith(status);
  }

  void runThreadsBackwards() {
    for (const LaunchState& each : launches_) each.kernel->runThreadsBackwards();
  }

  /// Whether a run writes sizes or faults. On a device they must be fetched, and the stream waited for.
  bool hasReport() const { return hasReport_; }
  void fetchReport(transport::Stream& stream);
  /// Throws the fault in the report, once.
  void raiseFault();
  bool isDataDependent(size_t output) const { return hasReport_ && readsSize(output); }
  Shape reportedShape(size_t output) const;

 private:
  struct LaunchState {
    std::unique_ptr<transport::Kernel> kernel;
    transport::LaunchGeometry geometry;
    std::vector<transport::KernelArg> args;
  };

  /// What the ABI's callbacks need beyond what the plugin sees.
  struct NativeCall : FerruleCall {
    NodeState* node;
    transport::Stream* queue;
    const FerruleThreads* threads;
  };
  struct Callbacks;

  static void setAddress(DLTensor& view, const Tensor& tensor) {
    view.data = tensor.data();
    view.byte_offset = tensor.byteOffset();
  }

  bool takeIfAsBefore(size_t index, const Tensor& given) {
    DLTensor& view = operands_[index];
    if (view.shape == nullptr) return view.ndim < 0 || takeScalarIfAsBefore(index, given);
    if (std::cmp_not_equal(given.shape().size(), view.ndim)) return false;
    for (int32_t axis = 0; axis < view.ndim; ++axis) {
      if (given.shape()[axis] != view.shape[axis] || given.strides()[axis] != view.strides[axis]) return false;
    }
    setAddress(view, given);
    return true;
  }

  bool takeScalarIfAsBefore(size_t index, const Tensor& given);
  [[noreturn, gnu::cold, gnu::noinline]] static void failWith(FerruleStatus status);
  void reshape(Tensors inputs, int32_t workers);
  void describe(size_t index, const Tensor& layout, int64_t*& extents);
  bool readsSize(size_t output) const;
  void makeDeviceReport(transport::Stream& stream);
  void clearReport();
  void enqueue();
  void reset(std::shared_ptr<const BoundOperator> op);
  void evaluate(Tensors inputs);
  void launch(size_t index);

  // What every run reads comes first.
  NativeCall call_;  ///< Its `workers` is 0 until the formulas have been evaluated.
  FerruleRun function_ = nullptr;
  const void* self_ = nullptr;
  bool hasReport_ = false;
  size_t workspaceBytes_ = 0;
  std::vector<DLTensor> operands_;
  std::vector<int64_t> scalars_;  ///< By input.
  std::vector<Shape> shapes_;
  std::shared_ptr<const BoundOperator> op_;

  const format::Limits& limits_;
  std::optional<PlanValues> formulas_;
  std::vector<int64_t> extents_;  ///< The operands' shapes and strides.
  std::vector<int64_t> values_;
  std::vector<LaunchState> launches_;
  std::vector<int64_t> report_;
  std::shared_ptr<transport::Memory> deviceReport_;
  std::vector<std::shared_ptr<const BoundOperator>> otherRanks_;
};

}  // namespace ferrule::detail
