#include "engine/loaded_engine.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "engine/binder.hpp"

namespace ferrule::detail {
namespace {

void checkInput(const TensorSpec& spec, const format::PortT& port, const Tensor& given) {
  if (!given) fail(ErrorCode::kInvalidArgument, "input {:?} is missing", spec.name);
  if (given.type() != spec.type) {
    fail(ErrorCode::kInvalidArgument, "input {:?} must be {}, but is {}", spec.name, nameOf(spec.type),
         nameOf(given.type()));
  }
  if (!spec.shape) return;
  const Shape& shape = given.shape();
  const auto fits = [](int64_t declared, int64_t dim) { return declared < 0 || declared == dim; };
  if (!std::ranges::equal(*spec.shape, shape, fits)) {
    fail(ErrorCode::kInvalidArgument, "input {:?} must have the shape {}, but has {}", spec.name, toString(*spec.shape),
         toString(shape));
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] >= port.least[axis] && (port.most[axis] < 0 || shape[axis] <= port.most[axis])) continue;
    fail(ErrorCode::kInvalidArgument, "input {:?} has the shape {}, but the engine was built for {} to {}", spec.name,
         toString(shape), toString(port.least), toString(port.most));
  }
}

}  // namespace

LoadedEngine::LoadedEngine(std::shared_ptr<const EngineFile> engineFile,
                           std::shared_ptr<const PluginRegistry> callersPlugins)
    : file(std::move(engineFile)),
      inputs(file->specs(file->description().inputs)),
      outputs(file->specs(file->description().outputs)),
      plugins(std::move(callersPlugins)),
      registry(plugins.get()) {}

void LoadedEngine::bind(const TargetChoice& choice, const LoadOptions& options) {
  for (const format::LibraryT& library : file->description().libraries) {
    if (options.allowCode) registry.loadLibraryOrThrow(library.name, file->segment(library.image));
  }
  weights = std::make_unique<Weights>(*file, *choice.target);
  program = bindTarget(*file, choice, registry, options, *weights);
}

void LoadedEngine::withFile(const std::function<void(ByteView)>& read, bool keepsWhole) const {
  recording(&registry, [&] {
    if (!weights) return read(file->bytes().view());
    weights->withFile(read, keepsWhole);
  });
}

const Program& LoadedEngine::requireProgram() const {
  if (program) return *program;
  return *recording(&registry, [&]() -> const Program* {
    try {
      chooseTarget(file->description(), "");
    } catch (...) {
      rethrowWith(ErrorCode::kDevice, "cannot run the engine");
    }
    fail(ErrorCode::kDevice, "cannot run the engine: its device appeared after it was built; load it again");
  });
}

void LoadedEngine::run(Runner& runner, std::span<const Tensor> given, std::span<const Tensor> buffers,
                       std::span<Tensor> results, void* stream) const {
  recording(&registry, [&] {
    if (given.size() != inputs.size() || results.size() != outputs.size()) {
      fail(ErrorCode::kInvalidArgument, "the engine has {} inputs and {} outputs, but was given {} and room for {}",
           inputs.size(), outputs.size(), given.size(), results.size());
    }
    for (size_t i = 0; i < given.size(); ++i) checkInput(inputs[i], file->description().inputs[i], given[i]);
    runner.run(given, buffers, results, stream, outputs);
  });
}

}  // namespace ferrule::detail
