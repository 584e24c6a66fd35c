#include <ferrule/operator.hpp>
#include <ferrule/transport.hpp>

#include <algorithm>
#include <list>
#include <mutex>

#include "binding/registries.hpp"
#include "core/fail.hpp"
#include "core/fork.hpp"
#include "execution/shortcut.hpp"
#include "hosting/hosted_program.hpp"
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

/// The length of a list may change from call to call: the program's runners define the operator anew for each.
bool hasKind(const InputKind& kind, const Tensor& given) {
  return kind.type == given.type() && (!given || std::cmp_equal(kind.rank, given.shape().size()));
}

}  // namespace

/// Makes a one-node program for each set of input types, ranks and device that the operator meets.
class Operator::State {
 public:
  State(std::shared_ptr<PluginRegistry> registry, const CreatorHandle& creator, const Fields& fields,
        const OperatorOptions& options)
      : registry_(std::move(registry)),
        label_(qualifiedName(creator->nameSpace, creator->name)),
        tactic_(options.tactic),
        threads_(options.runtime.threads),
        constants_(options.constants) {
    labelled([&] { instance_ = std::make_shared<detail::Instance>(creator, fields, constants_); });
  }

  const PluginRegistry& registry() const { return *registry_; }

  detail::PlanWithCode define(const detail::Signature& signature) const {
    detail::PlanWithCode definition;
    labelled([&] { definition = instance_->define(signature); });
    return definition;
  }

  /// For the device that `placed` is on.
  const detail::HostedProgram& programFor(std::span<const Tensor> inputs, const Tensor& placed) {
    if (const detail::HostedProgram* known = findProgram(inputs, placed)) return *known;
    const std::scoped_lock making(making_);
    if (const detail::HostedProgram* known = findProgram(inputs, placed)) return *known;
    std::list<Variant> added;
    labelled([&] {
      const detail::Signature signature = detail::signatureOf(inputs);
      const auto op = bind(signature, placed.onHost() ? transport::hostDevice() : *detail::deviceOf(placed));
      added.emplace_back(signature.inputs, detail::Program::single(op, {}, threads_));
    });
    const std::scoped_lock lock(mutex_);
    variants_.splice(variants_.end(), added);
    return variants_.back().program;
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
  struct Variant {
    Variant(std::vector<InputKind> inputs, std::unique_ptr<detail::Program> made)
        : kinds(std::move(inputs)), program(std::move(made)) {}

    std::vector<InputKind> kinds;
    detail::HostedProgram program;
  };

  std::shared_ptr<const detail::BoundOperator> bind(const detail::Signature& signature, transport::Device& device) {
    const bool isOwn = instance_->preparesTactic();
    const auto instance =
        isOwn ? std::make_shared<detail::Instance>(instance_->creator(), instance_->fields(), constants_) : instance_;
    auto op = std::make_shared<detail::BoundOperator>(label_, instance, signature, tactic_, device);
    if (isOwn || variants_.empty()) instance->prepare(op->plan(), device.info().device);
    return op;
  }

  const detail::HostedProgram* findProgram(std::span<const Tensor> inputs, const Tensor& placed) {
    const std::scoped_lock lock(mutex_);
    for (const Variant& variant : variants_) {
      const detail::Program& program = variant.program.program();
      const bool isThere = placed.onHost() ? !program.usesDevice() : detail::isOn(placed, *program.device);
      if (isThere && std::ranges::equal(variant.kinds, inputs, hasKind)) return &variant.program;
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
  std::vector<Tensor> constants_;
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
  const detail::HostedProgram& program = programFor(inputs, onDevice != inputs.end() ? *onDevice : kOnHost);
  // `results` may be the memory of the other two.
  const bool canLearn = !buffers.empty() &&
                        (results == nullptr || (results->data() != inputs.data() && results->data() != buffers.data()));
  const bool areFilled = program.run(inputs, buffers, results, stream);
  if (canLearn) shortcut_.learn(program.program(), inputs, buffers, stream);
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
  const bool onHost = host.device.device_type == kDLCPU;
  const Tensor onDevice = onHost ? Tensor() : Tensor(nullptr, DataType::kUInt8, {0}, host.device);
  state_->programFor(inputs, onDevice).run(inputs, host);
} catch (const Error& error) {
  state_->registry().report(error);
  throw;
}

Declaration Operator::declare(std::span<const InputKind> inputs) const {
  const detail::PlanWithCode definition = state_->define({{inputs.begin(), inputs.end()}});
  Declaration declared{.formulas = definition.plan.formulas, .rankGuessed = definition.rankGuessed};
  for (const auto& output : definition.plan.outputs) declared.outputs.push_back({fromOnnx(output.type), output.dims});
  for (const auto& each : definition.plan.requirements) declared.requirements.push_back({each.condition, each.message});
  return declared;
}

}  // namespace ferrule
