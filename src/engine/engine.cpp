#include <fmt/format.h>
#include <ferrule/engine.hpp>

#include <algorithm>

#include "core/exit.hpp"
#include "core/fail.hpp"
#include "core/words.hpp"
#include "engine/loaded_engine.hpp"

namespace ferrule {
namespace {

using detail::fail;
using detail::recording;

size_t indexOf(const detail::LoadedEngine& engine, const std::vector<TensorSpec>& specs, std::string_view name) {
  const auto found = std::ranges::find(specs, name, &TensorSpec::name);
  if (found != specs.end()) return found - specs.begin();
  const char* role = &specs == &engine.inputs ? "input" : "output";
  return recording(&engine.registry, [&]() -> size_t {
    fail(ErrorCode::kInvalidArgument, "the engine has no {} {:?}; it has {}", role, name,
         detail::listedNames(specs, &TensorSpec::name));
  });
}

std::vector<Tensor> inOrder(const detail::LoadedEngine& engine, const std::vector<TensorSpec>& specs,
                            const NamedTensors& named) {
  std::vector<Tensor> tensors(specs.size());
  for (const auto& [name, tensor] : named) tensors[indexOf(engine, specs, name)] = tensor;
  return tensors;
}

NamedTensors runByName(const detail::LoadedEngine& engine, detail::Runner& runner, const NamedTensors& inputs,
                       const NamedTensors& buffers, void* stream) {
  std::vector<Tensor> results = inOrder(engine, engine.outputs, buffers);
  engine.run(runner, inOrder(engine, engine.inputs, inputs), results, results, stream);
  NamedTensors named;
  for (size_t i = 0; i < results.size(); ++i) named.emplace_back(engine.outputs[i].name, std::move(results[i]));
  return named;
}

template <class Read>
Engine loadFrom(const std::string& name, const LoadOptions& options, const Read& read) {
  const detail::ExitGuard guard;
  return recording(options.runtime.registry, [&] {
    try {
      auto file = std::make_shared<const detail::EngineFile>(read());
      const auto engine = std::make_shared<detail::LoadedEngine>(file, detail::makeRegistry(options.runtime));
      engine->bind(detail::chooseTarget(file->description(), options.device), options);
      return Engine(engine);
    } catch (...) {
      detail::rethrowWith(ErrorCode::kInvalidEngine, "cannot load " + name);
    }
  });
}

}  // namespace

const Tensor& NamedTensors::get(std::string_view name) const {
  const auto found = std::ranges::find(*this, name, &value_type::first);
  if (found == end()) fail(ErrorCode::kInvalidArgument, "there is no tensor {:?}", name);
  return found->second;
}

Context::Context(std::shared_ptr<const detail::LoadedEngine> engine)
    : engine_(std::move(engine)), runner_(std::make_unique<detail::Runner>(engine_->requireProgram())) {}

Context::Context(Context&&) noexcept = default;

Context& Context::operator=(Context&& other) noexcept {
  runner_ = std::move(other.runner_);  // Before the engine that it reads.
  engine_ = std::move(other.engine_);
  return *this;
}

Context::~Context() = default;

NamedTensors Context::run(const NamedTensors& inputs, const NamedTensors& buffers, void* stream) {
  return runByName(*engine_, *runner_, inputs, buffers, stream);
}

void Context::run(std::span<const Tensor> inputs, std::span<const Tensor> buffers, std::span<Tensor> results,
                  void* stream) {
  engine_->run(*runner_, inputs, buffers, results, stream);
}

void Context::synchronize() {
  recording(&engine_->registry, [&] { runner_->synchronize(); });
}

size_t Context::memoryBytes() const {
  return runner_->memoryBytes();
}

uint64_t Context::bytesCopied() const {
  return runner_->bytesCopied();
}

const std::vector<TensorSpec>& Engine::inputs() const {
  return engine_->inputs;
}

const std::vector<TensorSpec>& Engine::outputs() const {
  return engine_->outputs;
}

size_t Engine::inputIndex(std::string_view name) const {
  return indexOf(*engine_, engine_->inputs, name);
}

size_t Engine::outputIndex(std::string_view name) const {
  return indexOf(*engine_, engine_->outputs, name);
}

const std::string& Engine::device() const {
  static const std::string kNone;
  return engine_->program ? engine_->program->device->info().uri : kNone;
}

const PluginRegistry& Engine::registry() const {
  return engine_->registry;
}

std::span<const std::byte> Engine::bytes() const {
  std::span<const std::byte> whole;
  engine_->withFile([&](detail::ByteView file) { whole = file; }, true);
  return whole;
}

void Engine::readBytes(const std::function<void(std::span<const std::byte>)>& read) const {
  engine_->withFile(read, false);
}

void Engine::save(const std::filesystem::path& path) const {
  readBytes([&](detail::ByteView file) { detail::writeFileAtomically(path, {file}); });
}

NamedTensors Engine::run(const NamedTensors& inputs) const {
  return runByName(*engine_, *engine_->idleRunners.borrow(engine_->requireProgram()), inputs, {}, nullptr);
}

void Engine::run(std::span<const Tensor> inputs, std::span<Tensor> results) const {
  engine_->run(*engine_->idleRunners.borrow(engine_->requireProgram()), inputs, {}, results, nullptr);
}

Engine load(const std::filesystem::path& path, const LoadOptions& options) {
  return loadFrom(path.string(), options, [&] { return detail::EngineFile::read(path); });
}

Engine load(std::span<const std::byte> bytes, const LoadOptions& options) {
  return loadFrom("the engine", options, [&] { return detail::EngineFile(detail::Blob::copyOf(bytes)); });
}

}  // namespace ferrule
