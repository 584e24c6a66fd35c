#include "engine/loaded_engine.hpp"

#include <fmt/format.h>
#include <ferrule/transport.hpp>

#include <algorithm>

#include "core/fail.hpp"
#include "core/processor.hpp"
#include "binding/bound_delegate.hpp"
#include "binding/plugin_lookup.hpp"

namespace ferrule::detail {
namespace {

/// Resolves one target's nodes and parts through the registry.
class Binder {
 public:
  Binder(const EngineFile& file, const TargetChoice& choice, const PluginRegistry& registry, const LoadOptions& options)
      : file_(file),
        target_(*choice.target),
        device_(*choice.device),
        registry_(registry),
        options_(options),
        creators_(target_.plugins.size()),
        codes_(target_.modules.size()),
        latest_(target_.plans.size()) {}

  std::unique_ptr<Program> bind() {
    Graph graph = file_.graph(target_);
    std::vector<Program::Work> work;
    work.reserve(target_.steps.size());
    for (size_t i = 0; i < target_.steps.size(); ++i) {
      const format::StepT& step = *target_.steps[i];
      work.push_back({step.node ? bindNode(*step.node) : nullptr, step.part ? bindPart(*step.part) : nullptr});
      if (step.node) graph.steps[i].plan = &work.back().op->plan();
    }
    auto program = std::make_unique<Program>(std::move(graph), std::move(work), device_, options_.runtime.threads);
    program->limits = target_.limits;
    return program;
  }

  void bindPartsAlone() {
    std::vector<std::shared_ptr<const BoundDelegate>> parts;  // The caches know their operators by address.
    for (const auto& step : target_.steps) {
      if (step->part && !step->part->on_device) parts.push_back(bindPart(*step->part));
    }
  }

 private:
  struct Bound {
    const format::NodeT* node = nullptr;
    const BoundOperator* op = nullptr;
  };

  static bool areTwins(const format::NodeT& a, const format::NodeT& b) {
    return a.plugin == b.plugin && a.on_device == b.on_device && a.kernels == b.kernels && a.fields == b.fields;
  }

  std::vector<Tensor> constantsOf(const format::NodeT& node) const {
    std::vector<Tensor> constants;
    const auto isConstant = [&](int32_t value) {
      return value >= 0 && file_.description().values[value].constant >= 0;
    };
    if (std::ranges::none_of(node.inputs, isConstant)) return constants;
    constants.reserve(node.inputs.size());
    for (const int32_t value : node.inputs) constants.push_back(file_.constant(value));
    return constants;
  }

  /// The file's kernels for a node, where they may be used.
  const transport::KernelCode* codeOf(const format::NodeT& node) {
    if (!options_.allowCode || !hasKernels(node)) return nullptr;
    auto& code = codes_[node.kernels];
    if (!code) code = file_.kernelCode(target_.modules[node.kernels]);
    return &*code;
  }

  bool hasKernels(const format::NodeT& node) const {
    if (node.kernels < 0) return false;
    const format::ModuleT& module = target_.modules[node.kernels];
    return node.on_device || (module.binary >= 0 && module.architecture == hostInstructionSet());
  }

  std::shared_ptr<const BoundOperator> bindNode(const format::NodeT& node) {
    const format::PluginT& plugin = target_.plugins[node.plugin];
    const Plan& plan = target_.plans[node.plan];
    const auto label = [&node, &plugin] { return labelOf(node.name, plugin.name_space, plugin.name); };
    const transport::KernelCode* code = codeOf(node);
    const bool standsAlone = hasKernels(node) && !plan.tactics[0].native && !node.rank_guessed;
    const bool needsCreator = code == nullptr || !standsAlone;
    CreatorHandle& creator = creators_[node.plugin];
    if (needsCreator && !creator)
      creator = requireCreator(registry_, file_, plugin, CreatorKind::kOperator, fmt::format("node {:?}", node.name),
                               standsAlone);
    try {
      auto& cache = caches_[node.on_device ? 1 : 0];
      if (!cache) cache.emplace(node.on_device ? device_ : transport::hostDevice());
      if (!needsCreator) return std::make_shared<BoundOperator>(label, plan, *code, *cache);
      std::vector<Tensor> constants = constantsOf(node);
      const bool hasConstants = !constants.empty();
      const auto instance = std::make_shared<Instance>(creator, node.fields, std::move(constants));
      std::shared_ptr<const BoundOperator> op;
      Bound& latest = latest_[node.plan];
      if (!hasConstants && latest.node != nullptr && areTwins(*latest.node, node)) {
        op = std::make_shared<BoundOperator>(label, instance, *latest.op);
      } else {
        signature_.clear();
        for (const auto& input : plan.inputs) signature_.push_back({input.type != 0, fromOnnx(input.type), input.rank});
        op = std::make_shared<BoundOperator>(label, instance, signature_, plan, code, *cache);
        if (&op->plan() != &plan) file_.requireFit(node, op->plan());
        if (&op->plan() == &plan && !hasConstants) latest = {&node, op.get()};
      }
      // Only now has the operator accepted the number, types and ranks of the file's constants.
      instance->prepare(node.inputs.size());
      return op;
    } catch (...) {
      rethrowWith(ErrorCode::kPlugin, label());
    }
  }

  std::shared_ptr<const BoundDelegate> bindPart(const format::PartT& stored) {
    std::vector<std::unique_ptr<Guest>> guests;
    guests.reserve(stored.guests.size());
    for (const auto& node : stored.guests) {
      guests.push_back(
          std::make_unique<Guest>(node->guest_type, Program::single(bindNode(*node), constantsOf(*node), 1)));
    }
    const auto& values = file_.description().values;
    const auto namesOf = [&](const std::vector<int32_t>& indices) {
      std::vector<const char*> names;
      names.reserve(indices.size());
      for (const int32_t value : indices) names.push_back(values[value].name.c_str());
      return names;
    };
    std::vector<Tensor> tensors(stored.weights.size());
    std::vector<FerruleWeight> weights;
    for (size_t i = 0; i < tensors.size(); ++i) {
      tensors[i] = file_.constant(stored.weights[i]);
      weights.push_back({values[stored.weights[i]].name.c_str(), tensors[i].dlpack()});
    }
    const auto inputs = namesOf(stored.inputs);
    const auto outputs = namesOf(stored.outputs);
    const std::filesystem::path& runtime = options_.runtime.onnxruntime;
    if (!runtime.empty()) const InputFile readable(runtime);
    const FerrulePart part{.model = file_.segment(stored.model).data(),
                           .modelSize = file_.segment(stored.model).size(),
                           .weights = weights.data(),
                           .weightCount = weights.size(),
                           .inputNames = inputs.data(),
                           .inputCount = inputs.size(),
                           .outputNames = outputs.data(),
                           .outputCount = outputs.size(),
                           .threads = transport::hostDevice().threads(options_.runtime.threads).count,
                           .alone = target_.steps.size() == 1 ? 1 : 0,
                           .runtime = runtime.empty() ? nullptr : runtime.c_str(),
                           .device = kHost};
    return std::make_shared<BoundDelegate>(
        requireCreator(registry_, file_, *stored.delegate, CreatorKind::kDelegate, "a part of the model"), part,
        std::move(guests), file_.bytes().owner, stored.on_device ? device_ : transport::hostDevice());
  }

  const EngineFile& file_;
  const format::TargetT& target_;
  transport::Device& device_;
  const PluginRegistry& registry_;
  const LoadOptions& options_;
  std::vector<CreatorHandle> creators_;                      ///< By plugin.
  std::vector<std::optional<transport::KernelCode>> codes_;  ///< By module.
  std::vector<Bound> latest_;                                ///< By plan.
  std::array<std::optional<BindingCache>, 2> caches_;        ///< Of the host and the device.
  std::vector<InputKind> signature_;
};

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

std::shared_ptr<PluginRegistry> makeRegistry(const RuntimeOptions& options) {
  auto registry =
      std::make_shared<PluginRegistry>(options.registry != nullptr ? options.registry : &PluginRegistry::global());
  for (auto path = options.plugins.begin(); path != options.plugins.end(); ++path) {
    if (std::find(options.plugins.begin(), path, *path) == path) registry->loadLibraryOrThrow(*path);
  }
  return registry;
}

void checkTarget(const EngineFile& file, const format::TargetT& target, const PluginRegistry& registry,
                 const RuntimeOptions& runtime) {
  const auto device = findDeviceFor(target);
  const LoadOptions options{runtime};
  Binder binder(file, {&target, device ? device : transport::hostDevice().shared_from_this()}, registry, options);
  if (!device) return binder.bindPartsAlone();
  binder.bind();
}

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
  program = Binder(*file, choice, registry, options).bind();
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
