#pragma once

#include <ferrule/device.hpp>
#include <ferrule/tensor.hpp>

#include <memory>
#include <vector>

#include "binding/bound_operator.hpp"
#include "execution/node_formulas.hpp"

namespace ferrule::detail {

/// What one context needs to call one operator: its kernels with their arguments, and its report.
class FERRULE_API NodeState {
 public:
  /// `limits` are the target's, and must outlive it.
  NodeState(std::shared_ptr<const BoundOperator> op, const format::Limits& limits);
  NodeState(const NodeState&) = delete;
  NodeState& operator=(const NodeState&) = delete;

  const BoundOperator& op() const { return *op_; }

  /// Changes to the same operator at other ranks, and gives new formulas for it.
  NodeFormulas refit(const Signature& signature);

  /// Takes the operands and the values of `formulas`, which have been evaluated and must outlive the calls.
  void configure(const NodeFormulas& formulas, int32_t workers);

  void setWorkspace(void* workspace) { call_.workspace = workspace; }

  /// `stream` is null on the CPU.
  void setQueue(transport::Stream* stream, const FerruleThreads& threads) {
    call_.queue = stream;
    call_.threads = &threads;
    if (stream != nullptr && !deviceReport_) makeDeviceReport(*stream);
  }

  void call() {
    if (isPlain()) return callOnHost();
    callWithReport();
  }

  /// Whether it is a native tactic on the CPU that reports nothing.
  bool isPlain() const { return call_.queue == nullptr && function_ != nullptr && !hasReport_; }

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
  /// The largest reported size that is above its bound, if the plan asks for room; otherwise 0.
  int64_t largestExcess() const;
  Shape reportedShape(size_t output) const;

  bool isUnread = false;  ///< Whether its report on a device is among those that its runner must fetch.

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

  [[noreturn, gnu::cold, gnu::noinline]] static void failWith(FerruleStatus status);
  void reset(std::shared_ptr<const BoundOperator> op);
  void setArguments(LaunchState& state, const format::LaunchT& launch, const NodeFormulas& formulas);
  bool readsSize(size_t output) const;
  void makeDeviceReport(transport::Stream& stream);
  void callWithReport();
  void launch(size_t index);

  // What every run reads comes first.
  NativeCall call_;
  FerruleRun function_ = nullptr;
  const void* self_ = nullptr;
  bool hasReport_ = false;
  std::shared_ptr<const BoundOperator> op_;

  const format::Limits& limits_;
  std::vector<int64_t> values_;
  std::vector<LaunchState> launches_;
  std::vector<int64_t> report_;
  std::shared_ptr<transport::Memory> deviceReport_;
  std::vector<std::pair<std::vector<InputKind>, std::shared_ptr<const BoundOperator>>> otherRanks_;
};

}  // namespace ferrule::detail
