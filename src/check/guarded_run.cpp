#include "check/guarded_run.hpp"

#include <fmt/format.h>
#include <ferrule/error.hpp>
#include <ferrule/transport.hpp>

#include <algorithm>
#include <deque>

#include "core/files.hpp"
#include "execution/node_state.hpp"

namespace ferrule::detail {
namespace {

/// Wide enough that a missing bounds check in a block of 1,024 threads stays within it. The guard after a tensor is
/// longer by three times its size, for a kernel that takes its elements for wider ones.
constexpr size_t kGuardBytes = 1 << 16;

/// A tensor on a device, between guards.
class Guarded {
 public:
  Guarded(transport::Stream& stream, std::string name, DataType type, const Shape& shape, const Tensor& initial,
          std::byte fill)
      : stream_(stream),
        name_(std::move(name)),
        start_(usesHandles(stream.device().info().device) ? 0 : kGuardBytes),
        before_(start_ + 4 * byteSizeOf(type, shape) + kGuardBytes, fill),
        memory_(stream.device().allocate(before_.size())),
        tensor_(Tensor(memory_, type, shape).movedTo(memory_, start_)) {
    const size_t given = std::min(initial.byteSize(), tensor_.byteSize());
    std::copy_n(static_cast<const std::byte*>(initial.data()), given, before_.begin() + static_cast<ptrdiff_t>(start_));
    stream.copy({memory_->handle, 0, false}, {before_.data(), 0, true}, before_.size());
    stream.synchronize();
  }

  const Tensor& tensor() const { return tensor_; }

  /// Reads the memory back, and says what has changed that must not.
  std::string inspect(bool isReadOnly) {
    after_ = Blob::allocate(before_.size());
    stream_.copy({after_.data(), 0, true}, {memory_->handle, 0, false}, after_.size);
    stream_.synchronize();
    const auto isKept = [&](size_t first, size_t end) {
      return std::equal(after_.data() + first, after_.data() + end, before_.data() + first);
    };
    const size_t end = start_ + tensor_.byteSize();
    if (!isKept(0, start_)) return "it writes before the start of " + name_;
    if (!isKept(end, after_.size)) return "it writes past the declared end of " + name_;
    return isReadOnly && !isKept(start_, end) ? "it changes " + name_ : "";
  }

  /// After `inspect`.
  Tensor result(const Shape& shape) const {
    return {after_.data() + start_, tensor_.type(), shape, kHost, after_.owner};
  }

 private:
  transport::Stream& stream_;
  std::string name_;
  size_t start_;
  std::vector<std::byte> before_;
  std::shared_ptr<transport::Memory> memory_;
  Tensor tensor_;
  Blob after_;
};

}  // namespace

GuardedResult runGuarded(const std::shared_ptr<const BoundOperator>& op, const std::vector<Tensor>& inputs,
                         const Variation& variation) {
  const Plan& plan = op->plan();
  const auto stream = op->device().createStream(nullptr);
  const FerruleThreads pool = transport::hostDevice().threads(variation.threads);
  const Tensor absent;
  std::deque<Guarded> read;
  NodeFormulas formulas(plan, op->device().info().device);
  for (size_t i = 0; i < std::min(plan.inputs.size(), inputs.size()); ++i) {
    const Tensor& input = inputs[i];
    if (!input) continue;
    if (plan.inputs[i].scalar_type != 0) {
      formulas.setHostValue(i, input.data(), input.type(), input.shape());
      continue;
    }
    read.emplace_back(*stream, "input " + plan.inputs[i].name, input.type(), input.shape(), input, variation.read);
    formulas.setInput(i, input.shape(), read.back().tensor().strides());
    formulas.operands()[i].data = read.back().tensor().data();
  }
  formulas.evaluate(pool.count, false);

  std::deque<Guarded> written;
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    const format::PlanOutputT& output = plan.outputs[i];
    const Tensor& initial = output.alias >= 0 ? inputs[output.alias] : absent;
    const Shape shape = formulas.values().outputShape(i);
    written.emplace_back(*stream, "output " + output.name, fromOnnx(output.type), shape, initial, variation.written);
    formulas.setOutput(i, shape, written.back().tensor().strides());
    formulas.output(i).data = written.back().tensor().data();
  }
  formulas.evaluate(pool.count, true);
  const Shape workspaceShape{formulas.values().get(op->tactic().workspace, "the workspace", 0)};
  written.emplace_back(*stream, "the workspace", DataType::kUInt8, workspaceShape, absent, variation.read);

  NodeState node(op, kNoLimits);
  node.configure(formulas, pool.count);
  if (variation.isBackwards) node.runThreadsBackwards();
  node.setWorkspace(written.back().tensor().data());
  node.setQueue(op->device().isHost() ? nullptr : stream.get(), pool);
  node.call();
  node.fetchReport(*stream);
  stream->synchronize();

  GuardedResult result;
  for (auto* buffers : {&written, &read}) {
    for (Guarded& buffer : *buffers) {
      if (std::string trespass = buffer.inspect(buffers == &read); result.trespass.empty())
        result.trespass = std::move(trespass);
    }
  }
  try {
    node.raiseFault();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidArgument) throw;
    result.fault = error.what();
    return result;
  }
  for (size_t i = 0; i < plan.outputs.size(); ++i) result.outputs.push_back(written[i].result(node.reportedShape(i)));
  return result;
}

}  // namespace ferrule::detail
