#include "execution/node_state.hpp"

#include <ferrule/status.hpp>
#include <ferrule/transport.hpp>

#include <algorithm>
#include <cstring>

#include "binding/target_choice.hpp"
#include "core/fail.hpp"
#include "core/parallel_for.hpp"

namespace ferrule::detail {

struct NodeState::Callbacks {
  static const NativeCall& of(const FerruleCall* call) { return *static_cast<const NativeCall*>(call); }

  static void runTasks(const FerruleCall* call, int64_t count, FerruleTask task, void* user) {
    detail::parallelFor(*of(call).threads, call->workers, count, task, user);
  }

  static FerruleStatus runLaunch(const FerruleCall* call, size_t index) {
    NodeState& node = *of(call).node;
    if (index >= node.launches_.size()) return "the tactic asked for a launch that it did not declare";
    return catchStatus([&] { node.launch(index); });
  }

  template <bool Lock>
  static void useMutex(const FerruleCall* call, int32_t which) {
    const auto use = [](auto& mutex) { Lock ? mutex.lock() : mutex.unlock(); };
    const std::string& uri = of(call).node->op().device().info().uri;
    which == FERRULE_LOCK_CONTEXT ? use(transport::nativeContextMutex(uri))
                                  : use(transport::nativeSubmissionMutex(uri));
  }
};

NodeState::NodeState(std::shared_ptr<const BoundOperator> op, const format::Limits& limits)
    : call_{{.parallelFor = Callbacks::runTasks,
             .launch = Callbacks::runLaunch,
             .lock = Callbacks::useMutex<true>,
             .unlock = Callbacks::useMutex<false>},
            this,
            nullptr,
            nullptr},
      limits_(limits) {
  reset(std::move(op));
}

void NodeState::reset(std::shared_ptr<const BoundOperator> op) {
  std::vector<LaunchState> launches;
  launches.reserve(op->tactic().launches.size());
  for (size_t i = 0; i < op->tactic().launches.size(); ++i)
    launches.push_back({op->kernel(i), {}, argsOf(op->plan(), op->tactic().launches[i])});
  const Plan& plan = op->plan();
  // The buffers only grow, so that the earlier operator still fits them if this fails.
  values_.resize(std::max(values_.size(), op->tactic().values.size()));
  report_.resize(FERRULE_REPORT_SIZES + plan.sizes.size());
  function_ = op->function();
  self_ = op->self();
  hasReport_ = !plan.sizes.empty() || !plan.faults.empty();
  launches_ = std::move(launches);
  op_ = std::move(op);
}

NodeFormulas NodeState::refit(const Signature& signature) {
  std::vector<InputKind> key = signature.inputs;
  for (size_t i = 0; i < key.size(); ++i) {
    if (op_->plan().inputs[i].length < 0) key[i].length = -1;
  }
  auto seen = std::ranges::find(otherRanks_, key, [](const auto& other) -> const auto& { return other.first; });
  if (seen == otherRanks_.end()) seen = otherRanks_.emplace(seen, key, op_->atRanks(signature));
  NodeFormulas formulas(seen->second->plan(), op_->device().info().device);
  reset(seen->second);
  return formulas;
}

void NodeState::configure(const NodeFormulas& formulas, int32_t workers) {
  const format::TacticT& tactic = op_->tactic();
  for (size_t i = 0; i < tactic.values.size(); ++i) values_[i] = formulas.values().get(tactic.values[i], "a value");
  call_.inputs = formulas.operands().data();
  call_.outputs = call_.inputs + op_->plan().inputs.size();
  call_.values = values_.data();
  call_.report = deviceReport_ ? deviceReport_->handle : report_.data();
  call_.workers = workers;
  for (size_t i = 0; i < launches_.size(); ++i) setArguments(launches_[i], tactic.launches[i], formulas);
}

void NodeState::setArguments(LaunchState& state, const format::LaunchT& launch, const NodeFormulas& formulas) {
  const PlanValues& values = formulas.values();
  state.geometry = values.geometry(launch, tighten(state.kernel->limits(), limits_));
  for (size_t k = 0; state.geometry.grid[0] != 0 && k < state.args.size(); ++k) {
    const format::Arg& arg = launch.args[k];
    auto& bits = state.args[k].bits;
    if (arg.kind() == FERRULE_ARG_INT64) bits = values.get(arg.index(), "a kernel's argument");
    if (arg.kind() == FERRULE_ARG_INT32)
      bits = values.get(arg.index(), "a kernel's int argument", INT32_MIN, INT32_MAX);
    if (arg.kind() != FERRULE_ARG_INPUT || state.args[k].isMemory) continue;
    bits = 0;
    if (const void* scalar = call_.inputs[arg.index()].data) std::memcpy(&bits, scalar, state.args[k].size);
  }
}

void NodeState::failWith(FerruleStatus status) {
  fail(ErrorCode::kPlugin, "{}", status);
}

void NodeState::makeDeviceReport(transport::Stream& stream) {
  std::ranges::fill(report_, 0);
  auto fresh = op_->device().allocate(report_.size() * sizeof(int64_t));
  if (hasReport_) {
    stream.copy({fresh->handle, 0, false}, {report_.data(), 0, true}, report_.size() * sizeof(int64_t));
    stream.synchronize();
  }
  call_.report = fresh->handle;
  deviceReport_ = std::move(fresh);
}

void NodeState::callWithReport() {
  if (hasReport_ && call_.queue == nullptr) {
    report_[FERRULE_REPORT_FAULT] = 0;
    std::fill(report_.begin() + FERRULE_REPORT_SIZES, report_.end(), -1);
  }
  if (function_ == nullptr) {
    for (size_t i = 0; i < launches_.size(); ++i) launch(i);
  } else if (call_.queue == nullptr) {
    callOnHost();
  } else {
    call_.stream = call_.queue->native();
    if (const FerruleStatus status = call_.queue->call(function_, self_, call_)) failWith(status);
  }
}

void NodeState::launch(size_t index) {
  LaunchState& state = launches_[index];
  if (state.geometry.grid[0] == 0) return;
  const auto addressOf = [&](const format::Arg& arg) {
    if (arg.kind() == FERRULE_ARG_INPUT) return call_.inputs[arg.index()].data;
    if (arg.kind() == FERRULE_ARG_OUTPUT) return call_.outputs[arg.index()].data;
    return arg.kind() == FERRULE_ARG_WORKSPACE ? call_.workspace : call_.report;
  };
  const auto& declared = op_->tactic().launches[index].args;
  for (size_t k = 0; k < declared.size(); ++k) {
    if (state.args[k].isMemory) state.args[k].bits = reinterpret_cast<uintptr_t>(addressOf(declared[k]));
  }
  if (call_.queue != nullptr) {
    call_.queue->launch(*state.kernel, state.geometry, state.args);
  } else {
    state.kernel->runOnHost(state.geometry, state.args, call_);
  }
}

void NodeState::fetchReport(transport::Stream& stream) {
  if (deviceReport_ && hasReport_)
    stream.copy({report_.data(), 0, true}, {deviceReport_->handle, 0, false}, report_.size() * sizeof(int64_t));
}

void NodeState::raiseFault() {
  const auto code = static_cast<uint64_t>(std::exchange(report_[FERRULE_REPORT_FAULT], 0));
  if (code == 0) return;
  deviceReport_ = nullptr;  // The next run gets a clean one.
  const auto& faults = op_->plan().faults;
  if (code > faults.size()) fail(ErrorCode::kPlugin, "it reported the undeclared fault {}", code);
  std::string message = faults[code - 1];
  const size_t mark = message.find("{}");
  if (mark != std::string::npos) message.replace(mark, 2, std::to_string(report_[FERRULE_REPORT_DETAIL]));
  fail(ErrorCode::kInvalidArgument, "{}", message);
}

bool NodeState::readsSize(size_t output) const {
  const Plan& plan = op_->plan();
  return !plan.sizes.empty() && std::ranges::any_of(plan.outputs[output].dims, [&](int32_t dim) {
    return plan.formulas[dim].op == FERRULE_EXPR_SIZE;
  });
}

int64_t NodeState::largestExcess() const {
  const Plan& plan = op_->plan();
  int64_t largest = 0;
  for (size_t output = 0; !plan.sizes.empty() && output < plan.outputs.size(); ++output) {
    for (size_t axis = 0; axis < plan.outputs[output].dims.size(); ++axis) {
      const Formula& dim = plan.formulas[plan.outputs[output].dims[axis]];
      const int64_t size = dim.op == FERRULE_EXPR_SIZE ? report_[FERRULE_REPORT_SIZES + dim.value] : 0;
      if (size > call_.outputs[output].shape[axis] && size < int64_t{1} << 48) largest = std::max(largest, size);
    }
  }
  return largest > 0 && std::ranges::count(plan.formulas, FERRULE_EXPR_ROOM, &Formula::op) > 0 ? largest : 0;
}

Shape NodeState::reportedShape(size_t output) const {
  const Plan& plan = op_->plan();
  Shape shape(std::span(call_.outputs[output].shape, call_.outputs[output].ndim));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Formula& dim = plan.formulas[plan.outputs[output].dims[axis]];
    // Where the bound is 0, an empty grid may have skipped the kernel that reports the size.
    if (dim.op != FERRULE_EXPR_SIZE || shape[axis] == 0) continue;
    const int64_t size = report_[FERRULE_REPORT_SIZES + dim.value];
    if (size == -1) fail(ErrorCode::kPlugin, "it did not report the size of output {}", plan.outputs[output].name);
    if (size < 0 || size > shape[axis]) {
      fail(ErrorCode::kPlugin, "it reported the size {} for output {}, whose bound is {}", size,
           plan.outputs[output].name, shape[axis]);
    }
    shape[axis] = size;
  }
  return shape;
}

}  // namespace ferrule::detail
