#include "execution/node_state.hpp"

#include <ferrule/status.hpp>
#include <ferrule/transport.hpp>

#include <algorithm>
#include <atomic>
#include <bit>

#include "core/fail.hpp"
#include "core/numbers.hpp"
#include "binding/target_choice.hpp"

namespace ferrule::detail {
namespace {

bool fitsRanks(const Plan& plan, NodeState::Tensors inputs) {
  return std::ranges::equal(plan.inputs, inputs, [](const format::PlanInputT& declared, const Tensor* given) {
    return declared.scalar_type != 0 || given->shape().size() == static_cast<size_t>(declared.rank);
  });
}

/// The bits of an input's one number, in the type that the operator asked for.
int64_t scalarBits(const format::PlanInputT& declared, const Tensor& given) {
  if (given.count() != 1) {
    fail(ErrorCode::kInvalidArgument, "input {} must be one number, but has the shape {}", declared.name,
         toString(given.shape()));
  }
  if (declared.scalar_type == FERRULE_INT64) return readInteger(given.data(), given.type());
  return std::bit_cast<uint32_t>(static_cast<float>(readReal(given.data(), given.type())));
}

}  // namespace

struct NodeState::Callbacks {
  static const NativeCall& of(const FerruleCall* call) { return *static_cast<const NativeCall*>(call); }

  static void runTasks(const FerruleCall* call, int64_t count, FerruleTask task, void* user) {
    if (count <= 1 || call->workers == 1) {
      for (int64_t index = 0; index < count; ++index) task(user, index, 0);
      return;
    }
    struct Loop {
      std::atomic<int64_t> next;
      int64_t count;
      FerruleTask task;
      void* user;
    } loop{0, count, task, user};
    const auto work = [](void* shared, size_t worker) {
      auto& state = *static_cast<Loop*>(shared);
      for (int64_t index = 0; (index = state.next.fetch_add(1, std::memory_order_relaxed)) < state.count;) {
        state.task(state.user, index, static_cast<int32_t>(worker));
      }
    };
    const FerruleThreads& threads = *of(call).threads;
    threads.run(threads.pool, static_cast<int32_t>(std::min<int64_t>(count, call->workers)), work, &loop);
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
  size_t axes = 0;
  for (const format::PlanInputT& input : plan.inputs) axes += input.rank;
  for (const format::PlanOutputT& output : plan.outputs) axes += output.dims.size();
  // The buffers only grow, so that the earlier operator still fits them if this fails.
  extents_.resize(std::max(extents_.size(), 2 * axes + 1));
  values_.resize(std::max(values_.size(), op->tactic().values.size()));
  operands_.resize(plan.inputs.size() + plan.outputs.size());
  scalars_.resize(plan.inputs.size());
  shapes_.resize(plan.outputs.size());
  report_.resize(FERRULE_REPORT_SIZES + plan.sizes.size());
  formulas_ = PlanValues(plan);
  function_ = op->function();
  self_ = op->self();
  hasReport_ = !plan.sizes.empty() || !plan.faults.empty();
  launches_ = std::move(launches);
  op_ = std::move(op);
}

bool NodeState::takeScalarIfAsBefore(size_t index, const Tensor& given) {
  const format::PlanInputT& declared = op_->plan().inputs[index];
  const int64_t bits = scalarBits(declared, given);
  // No formula reads a float.
  if (declared.scalar_type != FERRULE_INT64) scalars_[index] = bits;
  return scalars_[index] == bits;
}

void NodeState::describe(size_t index, const Tensor& layout, int64_t*& extents) {
  DLTensor& view = operands_[index] = layout.dlpack();
  view.shape = extents;
  view.strides = std::ranges::copy(layout.shape(), view.shape).out;
  extents = std::ranges::copy(layout.strides(), view.strides).out;
}

void NodeState::reshape(Tensors inputs, int32_t workers) {
  call_.workers = 0;
  if (!fitsRanks(op_->plan(), inputs)) {
    auto seen = std::ranges::find_if(otherRanks_, [&](const auto& other) { return fitsRanks(other->plan(), inputs); });
    if (seen == otherRanks_.end()) {
      std::vector<InputKind> signature;
      for (const Tensor* input : inputs) signature.push_back(kindOf(*input));
      seen = otherRanks_.insert(seen, op_->atRanks(signature));
    }
    reset(*seen);
  }
  const Plan& plan = op_->plan();
  int64_t* extents = extents_.data();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const format::PlanInputT& declared = plan.inputs[i];
    if (!*inputs[i]) {
      operands_[i] = {.device = kHost, .ndim = -1};
    } else if (declared.scalar_type != 0) {
      scalars_[i] = scalarBits(declared, *inputs[i]);
      operands_[i] = {&scalars_[i], kHost, 0, toDLPack(fromOnnx(declared.scalar_type)), nullptr, nullptr, 0};
    } else {
      describe(i, *inputs[i], extents);
    }
  }
  formulas_->evaluator().update([&](const Formula& leaf) {
    if (leaf.op == FERRULE_EXPR_DIMENSION) return inputs[leaf.a]->shape()[leaf.b];
    if (leaf.op == FERRULE_EXPR_STRIDE) return inputs[leaf.a]->strides()[leaf.b];
    return leaf.op == FERRULE_EXPR_SCALAR ? scalars_[leaf.a] : int64_t{workers};
  });
  evaluate(inputs);
  for (size_t i = 0; i < shapes_.size(); ++i) {
    describe(inputs.size() + i,
             Tensor(nullptr, fromOnnx(plan.outputs[i].type), shapes_[i], op_->device().info().device), extents);
  }
  call_.inputs = operands_.data();
  call_.outputs = operands_.data() + inputs.size();
  call_.values = values_.data();
  call_.report = deviceReport_ ? deviceReport_->handle : report_.data();
  call_.workers = workers;
}

void NodeState::evaluate(Tensors inputs) {
  if (const std::string* broken = formulas_->brokenRequirement()) {
    std::string shapes;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (operands_[i].ndim <= 0) continue;
      shapes += (shapes.empty() ? "; " : ", ") + op_->plan().inputs[i].name + " is " + toString(inputs[i]->shape());
    }
    fail(ErrorCode::kInvalidArgument, "{}{}", *broken, shapes);
  }
  for (size_t i = 0; i < shapes_.size(); ++i) shapes_[i] = formulas_->outputShape(i);
  const format::TacticT& tactic = op_->tactic();
  workspaceBytes_ = formulas_->get(tactic.workspace, "the workspace", 0);
  for (size_t i = 0; i < tactic.values.size(); ++i) values_[i] = formulas_->get(tactic.values[i], "a value");
  for (size_t i = 0; i < launches_.size(); ++i) {
    LaunchState& state = launches_[i];
    state.geometry = formulas_->geometry(tactic.launches[i], tighten(state.kernel->limits(), limits_));
    for (size_t k = 0; state.geometry.grid[0] != 0 && k < state.args.size(); ++k) {
      const format::Arg& arg = tactic.launches[i].args[k];
      if (arg.kind() == FERRULE_ARG_INT64) state.args[k].bits = formulas_->get(arg.index(), "a kernel's argument");
      if (arg.kind() == FERRULE_ARG_INT32) {
        state.args[k].bits = formulas_->get(arg.index(), "a kernel's int argument", INT32_MIN, INT32_MAX);
      }
    }
  }
}

void NodeState::failWith(FerruleStatus status) {
  fail(ErrorCode::kPlugin, "{}", status);
}

void NodeState::clearReport() {
  report_[FERRULE_REPORT_FAULT] = 0;
  std::fill(report_.begin() + FERRULE_REPORT_SIZES, report_.end(), -1);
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

void NodeState::enqueue() {
  if (function_ == nullptr) {
    for (size_t i = 0; i < launches_.size(); ++i) launch(i);
    return;
  }
  call_.stream = call_.queue->native();
  if (const FerruleStatus status = call_.queue->call(function_, self_, call_)) failWith(status);
}

void NodeState::launch(size_t index) {
  LaunchState& state = launches_[index];
  if (state.geometry.grid[0] == 0) return;
  const auto& declared = op_->tactic().launches[index].args;
  for (size_t k = 0; k < declared.size(); ++k) {
    const int32_t kind = declared[k].kind();
    const int32_t which = declared[k].index();
    if (state.args[k].isMemory) {
      state.args[k].bits = reinterpret_cast<uintptr_t>(kind == FERRULE_ARG_INPUT       ? call_.inputs[which].data
                                                       : kind == FERRULE_ARG_OUTPUT    ? call_.outputs[which].data
                                                       : kind == FERRULE_ARG_WORKSPACE ? call_.workspace
                                                                                       : call_.report);
    } else if (kind == FERRULE_ARG_INPUT) {
      state.args[k].bits = scalars_[which];
    }
  }
  call_.queue != nullptr ? call_.queue->launch(*state.kernel, state.geometry, state.args)
                         : state.kernel->runOnHost(state.geometry, state.args, call_);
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

Shape NodeState::reportedShape(size_t output) const {
  const Plan& plan = op_->plan();
  Shape shape = shapes_[output];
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
