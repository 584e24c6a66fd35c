#include <ferrule/operator.hpp>
#include <ferrule/transport.hpp>

#include <algorithm>
#include <list>
#include <mutex>

#include "core/fail.hpp"
#include "core/pool.hpp"
#include "engine/loaded_engine.hpp"
#include "execution/shortcut.hpp"
#include "transport/transfer.hpp"

namespace ferrule {
namespace {

const Tensor kOnHost;

CreatorHandle findOperator(const PluginRegistry& registry, const std::string& fullName, const std::string& version) {
  const size_t colons = fullName.rfind("::");
  const bool isBare = colons == std::string::npos;
  const std::string name = fullName.substr(isBare ? 0 : colons + 2);
  const std::string nameSpace = fullName.substr(0, isBare ? 0 : colons);
  const auto findIn = [&](const std::string& domain) {
    return version.empty() ? newestCreator(registry.getVisibleCreators(CreatorKind::kOperator), domain, name)
                           : registry.findCreator(name, version, domain, CreatorKind::kOperator);
  };
  if (CreatorHandle found = findIn(nameSpace)) return found;
  if (CreatorHandle found = isBare ? findIn("ferrule") : nullptr) return found;
  detail::fail(ErrorCode::kNotFound, "the call asks for {}",
               registry.explainMiss(name, version, nameSpace, CreatorKind::kOperator));
}

/// Outputs in another runtime's memory.
class HostDestination final : public detail::Destination {
 public:
  HostDestination(HostCall& host, const detail::Program& program, std::span<Tensor> outputs)
      : host_(host), program_(program), outputs_(outputs) {}
  ~HostDestination() override { std::ranges::fill(outputs_, Tensor()); }
  HostDestination(const HostDestination&) = delete;
  HostDestination& operator=(const HostDestination&) = delete;

  bool wantsDevice(size_t /*output*/) const override { return program_.usesDevice(); }

  const Tensor& place(size_t output, DataType type, const Shape& shape) override {
    Tensor& placed = outputs_[output] = host_.output(output, type, shape);
    if (placed) return placed;
    hasScratch = true;
    return placed = program_.device->empty(type, shape);
  }

  bool hasScratch = false;

 private:
  HostCall& host_;
  const detail::Program& program_;
  std::span<Tensor> outputs_;
};

/// One call at a time of a program of one node.
struct Caller {
  explicit Caller(const detail::Program& program)
      : runner(program), outputs(program.graph.outputs.size()), inputCount(program.graph.inputs.size()) {}

  /// Calls `run` with the inputs that are present, which are the program's.
  template <class Run>
  void withInputs(std::span<const Tensor> inputs, const Run& run) {
    std::vector<Tensor> present;
    if (inputs.size() != inputCount) std::ranges::copy_if(inputs, std::back_inserter(present), &Tensor::operator bool);
    run(inputs.size() != inputCount ? std::span<const Tensor>(present) : inputs);
    // Nobody would hear of the fault later.
    if (runner.hasUnreadReports()) runner.synchronize();
  }

  detail::Runner runner;
  std::vector<Tensor> outputs;
  size_t inputCount;
};

}  // namespace

/// Makes a one-node program for each set of input types, ranks and device that the operator meets.
class Operator::State {
 public:
  struct Variant {
    std::vector<detail::InputKind> signature;
    std::unique_ptr<detail::Program> program;
    detail::Pool<Caller> callers;
  };

  State(std::shared_ptr<PluginRegistry> registry, const CreatorHandle& creator, const Fields& fields,
        const OperatorOptions& options)
      : registry_(std::move(registry)),
        label_(qualifiedName(creator->nameSpace, creator->name)),
        tactic_(options.tactic),
        threads_(options.runtime.threads) {
    labelled([&] { instance_ = std::make_shared<detail::Instance>(creator, fields, options.constants); });
  }

  const PluginRegistry& registry() const { return *registry_; }

  detail::PlanWithCode define(std::span<const detail::InputKind> signature) const {
    detail::PlanWithCode definition;
    labelled([&] { definition = instance_->define(signature); });
    return definition;
  }

  /// For the device that `placed` is on.
  Variant& variantFor(std::span<const Tensor> inputs, const Tensor& placed) {
    if (Variant* known = findVariant(inputs, placed)) return *known;
    const std::scoped_lock making(making_);
    if (Variant* known = findVariant(inputs, placed)) return *known;
    std::list<Variant> added(1);
    Variant& variant = added.front();
    std::ranges::transform(inputs, std::back_inserter(variant.signature), detail::kindOf);
    labelled([&] {
      const auto op = std::make_shared<detail::BoundOperator>(
          label_, instance_, variant.signature, tactic_,
          placed.onHost() ? transport::hostDevice() : *detail::deviceOf(placed));
      if (variants_.empty()) instance_->prepare(op->plan().inputs.size());
      variant.program = detail::Program::single(op, {}, threads_);
    });
    const std::scoped_lock lock(mutex_);
    variants_.splice(variants_.end(), added);
    return variant;
  }

  template <class Array>
  bool repeat(std::span<const Array> inputs, std::span<const Array> outputs, void* stream) try {
    return shortcut_.run(inputs, outputs, stream);
  } catch (...) {
    failInShortcut();
  }

  [[gnu::noinline]] void run(std::span<const Tensor> inputs, std::span<const Tensor> buffers,
                             std::vector<Tensor>* results, void* stream);

 private:
  Variant* findVariant(std::span<const Tensor> inputs, const Tensor& placed) {
    const std::scoped_lock lock(mutex_);
    for (Variant& variant : variants_) {
      if ((placed.onHost() ? !variant.program->usesDevice() : detail::isOn(placed, *variant.program->device)) &&
          std::ranges::equal(variant.signature, inputs, {}, {}, detail::kindOf)) {
        return &variant;
      }
    }
    return nullptr;
  }

  [[noreturn, gnu::cold, gnu::noinline]] void failInShortcut() const try {
    detail::rethrowWith(ErrorCode::kPlugin, label_);
  } catch (const Error& error) {
    registry_->report(error);
    throw;
  }

  template <class Body>
  void labelled(const Body& body) const try {
    body();
  } catch (...) {
    detail::rethrowWith(ErrorCode::kPlugin, label_);
  }

  std::shared_ptr<PluginRegistry> registry_;
  std::string label_;
  std::string tactic_;
  int threads_;
  std::shared_ptr<detail::Instance> instance_;
  std::mutex making_;  ///< Held while the operator's own code runs, which may wait for anything.
  detail::ForkSafe<std::mutex> mutex_;
  std::list<Variant> variants_;
  detail::Shortcut shortcut_;
};

/// Without `results`, each output must fill a buffer.
void Operator::State::run(std::span<const Tensor> inputs, std::span<const Tensor> buffers, std::vector<Tensor>* results,
                          void* stream) try {
  const auto onDevice = std::ranges::find_if_not(inputs, &Tensor::onHost);
  Variant& variant = variantFor(inputs, onDevice != inputs.end() ? *onDevice : kOnHost);
  const detail::Program& program = *variant.program;
  const auto caller = variant.callers.borrow(program);
  std::vector<Tensor>& made = results != nullptr ? *results : caller->outputs;
  made.resize(program.graph.outputs.size());
  // `results` may be the memory of the other two.
  const bool canLearn = !buffers.empty() && made.data() != inputs.data() && made.data() != buffers.data();
  caller->withInputs(inputs, [&](auto present) { caller->runner.run(present, buffers, made, stream); });
  if (canLearn) shortcut_.learn(program, inputs, buffers, stream);
  if (results != nullptr) return;
  const bool areFilled = std::ranges::equal(made, buffers, [](const Tensor& result, const Tensor& buffer) {
    return buffer && result.shape() == buffer.shape();
  });
  std::ranges::fill(made, Tensor());
  if (!areFilled)
    detail::fail(ErrorCode::kInvalidArgument, "{}: each output needs a buffer of exactly its shape", label_);
} catch (const Error& error) {
  registry_->report(error);
  throw;
}

Operator::Operator(const std::string& name, const Fields& fields, const OperatorOptions& options)
    : state_(detail::recording(options.runtime.registry, [&] {
        const auto registry = detail::makeRegistry(options.runtime);
        return std::make_shared<State>(registry, findOperator(*registry, name, options.version), fields, options);
      })) {}

Operator::Operator(const CreatorHandle& creator, const Fields& fields, const OperatorOptions& options)
    : state_(detail::recording(options.runtime.registry, [&] {
        if (!creator || creator->kind != CreatorKind::kOperator) {
          detail::fail(ErrorCode::kInvalidArgument, "the creator is not an operator's");
        }
        return std::make_shared<State>(detail::makeRegistry({.registry = options.runtime.registry}), creator, fields,
                                       options);
      })) {}

std::vector<Tensor> Operator::operator()(const std::vector<Tensor>& inputs, const std::vector<Tensor>& buffers,
                                         void* stream) const {
  std::vector<Tensor> results;
  run(inputs, buffers, results, stream);
  return results;
}

void Operator::run(std::span<const Tensor> inputs, std::span<const Tensor> buffers, std::vector<Tensor>& results,
                   void* stream) const {
  if (buffers.empty() || !state_->repeat(inputs, buffers, stream))
    return state_->run(inputs, buffers, &results, stream);
  if (results.data() != buffers.data()) results.assign(buffers.begin(), buffers.end());
}

[[gnu::flatten]] void Operator::runInto(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                                        void* stream) const {
  if (!state_->repeat(inputs, outputs, stream)) state_->run(inputs, outputs, nullptr, stream);
}

[[gnu::flatten]] bool Operator::repeat(std::span<const DLTensor> inputs, std::span<const DLTensor> outputs,
                                       void* stream) const {
  return state_->repeat(inputs, outputs, stream);
}

void Operator::run(std::span<const Tensor> inputs, HostCall& host) const try {
  State::Variant& variant = host.device.device_type == kDLCPU
                                ? state_->variantFor(inputs, kOnHost)
                                : state_->variantFor(inputs, Tensor(nullptr, DataType::kUInt8, {0}, host.device));
  const detail::Program& program = *variant.program;
  const auto caller = variant.callers.borrow(program);
  HostDestination destination(host, program, caller->outputs);
  caller->withInputs(inputs, [&](auto present) {
    caller->runner.run(present, destination, host.threads.run != nullptr ? host.threads : program.threads, host.stream);
  });
  if (destination.hasScratch) caller->runner.synchronize();
} catch (const Error& error) {
  state_->registry().report(error);
  throw;
}

Declaration Operator::declare(std::span<const InputKind> inputs) const {
  std::vector<detail::InputKind> signature;
  for (const InputKind& input : inputs) signature.push_back({input.present, input.type, input.rank});
  const detail::PlanWithCode definition = state_->define(signature);
  Declaration declared{.formulas = definition.plan.formulas, .rankGuessed = definition.rankGuessed};
  for (const auto& output : definition.plan.outputs) declared.outputs.push_back({fromOnnx(output.type), output.dims});
  for (const auto& each : definition.plan.requirements) declared.requirements.push_back({each.condition, each.message});
  return declared;
}

}  // namespace ferrule
