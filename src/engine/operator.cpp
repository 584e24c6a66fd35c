#include <ferrule/operator.hpp>
#include <ferrule/transport.hpp>

#include <algorithm>
#include <list>
#include <mutex>

#include "core/fail.hpp"
#include "core/pool.hpp"
#include "engine/loaded_engine.hpp"
#include "transport/transfer.hpp"

namespace ferrule {
namespace {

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

}  // namespace

/// Makes a one-node program for each set of input types, ranks and device that the operator meets.
class Operator::State {
 public:
  struct Variant {
    std::vector<detail::InputSignature> signature;
    std::unique_ptr<detail::Program> program;
    detail::Pool<detail::Runner> runners;
  };

  State(const std::string& name, const Fields& fields, const OperatorOptions& options)
      : registry_(detail::makeRegistry(options.runtime)), tactic_(options.tactic), threads_(options.runtime.threads) {
    const CreatorHandle creator = findOperator(*registry_, name, options.version);
    label_ = qualifiedName(creator->nameSpace, creator->name);
    try {
      instance_ = std::make_shared<detail::Instance>(creator, fields);
    } catch (...) {
      detail::rethrowWith(ErrorCode::kPlugin, label_);
    }
  }

  const PluginRegistry& registry() const { return *registry_; }

  Variant& variantFor(std::span<const Tensor> inputs) {
    const auto onDevice = std::ranges::find_if_not(inputs, &Tensor::onHost);
    const std::scoped_lock lock(mutex_);
    for (Variant& variant : variants_) {
      if ((onDevice != inputs.end() ? detail::isOn(*onDevice, *variant.program->device)
                                    : !variant.program->usesDevice()) &&
          std::ranges::equal(variant.signature, inputs, {}, {}, detail::signatureOf)) {
        return variant;
      }
    }
    std::list<Variant> added(1);
    Variant& variant = added.front();
    std::ranges::transform(inputs, std::back_inserter(variant.signature), detail::signatureOf);

    try {
      const auto op = std::make_shared<detail::BoundOperator>(
          label_, instance_, variant.signature, tactic_,
          onDevice != inputs.end() ? *detail::deviceOf(*onDevice) : transport::hostDevice());
      if (variants_.empty()) instance_->prepare(std::vector<Tensor>(op->plan().inputs.size()));
      variant.program = detail::Program::single(op, {}, threads_);
    } catch (...) {
      detail::rethrowWith(ErrorCode::kPlugin, label_);
    }
    variants_.splice(variants_.end(), added);
    return variant;
  }

 private:
  std::shared_ptr<PluginRegistry> registry_;
  std::string label_;
  std::string tactic_;
  int threads_;
  std::shared_ptr<detail::Instance> instance_;
  std::mutex mutex_;
  std::list<Variant> variants_;
};

Operator::Operator(const std::string& name, const Fields& fields, const OperatorOptions& options)
    : state_(detail::recording(options.runtime.registry,
                               [&] { return std::make_shared<State>(name, fields, options); })) {}

std::vector<Tensor> Operator::operator()(const std::vector<Tensor>& inputs, const std::vector<Tensor>& buffers,
                                         void* stream) const {
  std::vector<Tensor> results;
  run(inputs, buffers, results, stream);
  return results;
}

void Operator::run(std::span<const Tensor> inputs, std::span<const Tensor> buffers, std::vector<Tensor>& results,
                   void* stream) const try {
  State::Variant& variant = state_->variantFor(inputs);
  const detail::Program& program = *variant.program;
  std::vector<Tensor> present;
  if (inputs.size() != program.graph.inputs.size()) {
    std::ranges::copy_if(inputs, std::back_inserter(present), &Tensor::operator bool);
  }
  results.resize(program.graph.outputs.size());
  const auto runner = variant.runners.borrow(program);
  runner->run(inputs.size() != program.graph.inputs.size() ? std::span<const Tensor>(present) : inputs, buffers,
              results, stream);
  // Nobody would hear of the fault later.
  if (runner->hasUnreadReports()) runner->synchronize();
} catch (const Error& error) {
  state_->registry().report(error);
  throw;
}

}  // namespace ferrule
