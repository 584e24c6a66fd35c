#include "engine/binder.hpp"

#include <fmt/format.h>
#include <ferrule/transport.hpp>

#include <algorithm>

#include "binding/bound_delegate.hpp"
#include "binding/plugin_lookup.hpp"
#include "core/fail.hpp"
#include "core/processor.hpp"
#include "hosting/guest.hpp"

namespace ferrule::detail {
namespace {

class Binder {
 public:
  Binder(const EngineFile& file, const TargetChoice& choice, const PluginRegistry& registry, const LoadOptions& options,
         Weights* weights)
      : file_(file),
        target_(*choice.target),
        device_(*choice.device),
        registry_(registry),
        options_(options),
        weights_(weights),
        creators_(target_.plugins.size()),
        codes_(target_.modules.size()) {}

  std::unique_ptr<Program> bind() {
    std::vector<Program::Work> work;
    work.reserve(target_.steps.size());
    for (const auto& step : target_.steps)
      work.push_back({step->node ? bindNode(*step->node) : nullptr, step->part ? bindPart(*step->part) : nullptr});
    return makeProgram(Dataflow::of(file_, target_), std::move(work), device_);
  }

  void bindPartsAlone() {
    std::vector<std::shared_ptr<const BoundDelegate>> parts;  // The caches know their operators by address.
    for (const auto& step : target_.steps) {
      if (step->part && !usesDevice(*step->part)) parts.push_back(bindPart(*step->part));
    }
  }

 private:
  static bool usesDevice(const format::GuestT& guest) {
    return std::ranges::any_of(guest.nodes, [](const auto& node) { return node->on_device; });
  }

  static bool usesDevice(const format::PartT& part) {
    return part.on_device || std::ranges::any_of(part.guests, [](const auto& guest) { return usesDevice(*guest); });
  }

  std::unique_ptr<Program> makeProgram(Dataflow flow, std::vector<Program::Work> work,
                                       transport::Device& device) const {
    for (size_t i = 0; i < work.size(); ++i) {
      if (work[i].op) flow.steps[i].plan = &work[i].op->plan();
    }
    auto program = std::make_unique<Program>(std::move(flow), std::move(work), device, options_.runtime.threads);
    if (&device == &device_) program->limits = target_.limits;
    return program;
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
      transport::Device& device = node.on_device ? device_ : transport::hostDevice();
      if (!cache) cache.emplace(device);
      if (!needsCreator) return std::make_shared<BoundOperator>(label, plan, *code, *cache);
      const auto instance = std::make_shared<Instance>(creator, node.fields, constantsOf(node));
      auto op = std::make_shared<const BoundOperator>(label, instance, plan, code, *cache);
      if (&op->plan() != &plan) file_.requireFit(node, op->plan());
      // Only now has the operator accepted the number, types and ranks of the file's constants.
      for (const size_t input : instance->prepare(op->plan(), device.info().device)) {
        if (weights_ != nullptr) weights_->release(node.inputs[input], instance, input);
      }
      return op;
    } catch (...) {
      rethrowWith(ErrorCode::kPlugin, label());
    }
  }

  std::shared_ptr<const FerruleGuest> bindGuest(const format::GuestT& guest, const format::PartT& part) {
    std::vector<Program::Work> work;
    work.reserve(guest.nodes.size());
    for (const auto& node : guest.nodes) work.push_back({bindNode(*node), nullptr});
    transport::Device& device = usesDevice(guest) ? device_ : transport::hostDevice();
    return makeGuest(guest.type, makeProgram(Dataflow::of(file_, target_, guest), std::move(work), device),
                     part.on_device ? device.info().device : kHost);
  }

  std::shared_ptr<const BoundDelegate> bindPart(const format::PartT& stored) {
    std::vector<std::shared_ptr<const FerruleGuest>> guests;
    guests.reserve(stored.guests.size());
    for (const auto& guest : stored.guests) guests.push_back(bindGuest(*guest, stored));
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
                           .device = kHost,
                           .asWritten = stored.as_written ? 1 : 0};
    return std::make_shared<BoundDelegate>(
        requireCreator(registry_, file_, *stored.delegate, CreatorKind::kDelegate, "a part of the model"), part,
        std::move(guests), file_.bytes().owner, stored.on_device ? device_ : transport::hostDevice());
  }

  const EngineFile& file_;
  const format::TargetT& target_;
  transport::Device& device_;
  const PluginRegistry& registry_;
  const LoadOptions& options_;
  Weights* weights_;                                         ///< Null to keep every constant.
  std::vector<CreatorHandle> creators_;                      ///< By plugin.
  std::vector<std::optional<transport::KernelCode>> codes_;  ///< By module.
  std::array<std::optional<BindingCache>, 2> caches_;        ///< Of the host and the device.
};

}  // namespace

std::unique_ptr<Program> bindTarget(const EngineFile& file, const TargetChoice& choice, const PluginRegistry& registry,
                                    const LoadOptions& options, Weights& weights) {
  return Binder(file, choice, registry, options, &weights).bind();
}

void checkTarget(const EngineFile& file, const format::TargetT& target, const PluginRegistry& registry,
                 const RuntimeOptions& runtime) {
  const auto device = findDeviceFor(target);
  const LoadOptions options{runtime};
  Binder binder(file, {&target, device ? device : transport::hostDevice().shared_from_this()}, registry, options,
                nullptr);
  if (!device) return binder.bindPartsAlone();
  binder.bind();
}

}  // namespace ferrule::detail
