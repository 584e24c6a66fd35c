#include <fmt/ranges.h>
#include <ferrule/authoring.hpp>
#include <ferrule/builder.hpp>
#include <ferrule/transport.hpp>

#include <algorithm>
#include <cmath>
#include <set>

#include "builder/proto.hpp"
#include "check/check_case.hpp"
#include "check/guarded_run.hpp"
#include "core/fail.hpp"
#include "core/numbers.hpp"
#include "core/words.hpp"
#include "transport/endpoints.hpp"

namespace ferrule {
namespace {

using namespace detail;
using Devices = std::vector<std::shared_ptr<transport::Device>>;

constexpr std::array kSchemes{"cpu", "opencl", "cuda"};

/// As a float the first is NaN, which shows in whatever reads it; the second is 48.6, which adding to it changes.
constexpr std::array kFills{std::byte{0xFF}, std::byte{0x42}};

const std::byte* elementOf(const Tensor& tensor, size_t index) {
  return static_cast<const std::byte*>(tensor.data()) + index * sizeOf(tensor.type());
}

std::string placeOf(const Tensor& tensor, size_t index) {
  std::vector<int64_t> place(tensor.shape().size());
  for (size_t axis = place.size(); axis-- > 0; index /= tensor.shape()[axis])
    place[axis] = static_cast<int64_t>(index % tensor.shape()[axis]);
  return toString(place);
}

bool hasNumber(const Tensor& tensor) {
  for (size_t i = 0; i < tensor.count(); ++i) {
    if (!std::isnan(readReal(elementOf(tensor, i), tensor.type()))) return true;
  }
  return false;
}

double defaultTolerance(DataType type) {
  return type == DataType::kBFloat16 ? 2e-2 : type == DataType::kFloat16 ? 4e-3 : isFloat(type) ? 1e-4 : 0;
}

/// Empty where they agree. The tolerance is a share of the largest finite value that is wanted.
std::string differenceOf(const Tensor& actual, const Tensor& wanted, std::optional<double> tolerance) {
  if (actual.shape() != wanted.shape())
    return fmt::format("has the shape {}, not {}", toString(actual.shape()), toString(wanted.shape()));
  const auto at = [](const Tensor& tensor, size_t i) { return readReal(elementOf(tensor, i), tensor.type()); };
  double largest = 0;
  for (size_t i = 0; i < wanted.count(); ++i)
    largest = std::max(largest, std::isfinite(at(wanted, i)) ? std::abs(at(wanted, i)) : 0);
  const double allowed = largest * (isFloat(actual.type()) ? tolerance.value_or(defaultTolerance(actual.type())) : 0);
  for (size_t i = 0; i < wanted.count(); ++i) {
    const double a = at(actual, i);
    const double b = at(wanted, i);
    if (a != b && !(std::abs(a - b) <= allowed) && !(std::isnan(a) && std::isnan(b)))
      return fmt::format("at {} is {:.7g}, not {:.7g}", placeOf(wanted, i), a, b);
  }
  return "";
}

/// Runs one operator's cases, and collects what is wrong.
class Checker {
 public:
  Checker(const CreatorHandle& creator, const PluginRegistry& registry, const Devices& devices,
          const CheckOptions& options)
      : creator_(creator),
        registry_(registry),
        devices_(devices),
        options_(options),
        report_{qualifiedName(creator->nameSpace, creator->name), creator->version} {}

  OperatorCheck check(std::vector<CheckCase> cases) {
    std::set<std::string> names;
    for (const FieldSpec& spec : creator_->fields) {
      if (!names.insert(spec.name).second)
        report_.problems.push_back(fmt::format("it has two fields named {:?}", spec.name));
    }
    try {
      if (cases.empty()) cases = generateCases(creator_);
    } catch (const Error& error) {
      report_.problems.emplace_back(error.what());
    }
    for (const CheckCase& each : cases) {
      case_ = &each;
      reference_.reset();
      attempt("", [&] { checkCase(); });
      report_.cases +=
          reference_ && reference_->fault.empty() && std::ranges::any_of(reference_->outputs, hasNumber) ? 1 : 0;
    }
    if (report_.cases == 0 && report_.problems.empty())
      report_.problems.emplace_back(
          "no case gave a number on these devices, only refusals, faults or NaN; if that is right, give it cases of "
          "its own");
    for (const auto& [tactic, needs] : unrun_) {
      if (!run_.contains(tactic))
        report_.untried.push_back(fmt::format("tactic {}: it needs {}", tactic, listed(needs)));
    }
    return std::move(report_);
  }

 private:
  void complain(const std::string& kind, const std::string& problem) {
    if (complaints_.emplace(where_, kind).second)
      report_.problems.push_back(
          fmt::format("{}{}{}\n    for {}", where_, where_.empty() ? "" : ": ", problem, case_->describe()));
  }

  template <class Body>
  void attempt(const std::string& where, const Body& body) {
    where_ = where;
    if (options_.onRun) options_.onRun(fmt::format("{} {}, for {}", report_.name, where, case_->describe()));
    try {
      body();
    } catch (const LimitError& error) {
      // A clean refusal of a made-up shape is no fault.
      if (case_->isAuthors) complain("error", error.what());
    } catch (const Error& error) {
      complain("error", error.what());
    }
  }

  void checkCase() {
    const Signature signature = signatureOf(case_->inputs);
    const auto shared = std::make_shared<Instance>(creator_, case_->fields);
    const PlanWithCode definition = shared->define(signature);
    if (!shared->preparesTactic()) shared->prepare(definition.plan, kHost);
    plan_ = &definition.plan;
    if (options_.devices.empty()) noteUntried(definition);
    for (const auto& device : devices_) {
      for (const size_t tactic : definition.tacticsFor(Machine::of(device->info()))) {
        const std::string& name = plan_->tactics[tactic].name;
        run_.insert(name);
        attempt(fmt::format("on {} with tactic {}", device->info().uri, name), [&] {
          const auto instance = shared->preparesTactic() ? std::make_shared<Instance>(creator_, case_->fields) : shared;
          const auto op = std::make_shared<BoundOperator>(report_.name, instance, signature, name, *device);
          if (instance != shared) instance->prepare(op->plan(), device->info().device);
          checkTactic(op);
        });
      }
    }
    if (reference_ && reference_->fault.empty() && report_.problems.empty())
      attempt("in a saved engine", [&] { checkSaved(); });
  }

  void noteUntried(const PlanWithCode& definition) {
    const std::map<std::string, std::string> absent = transport::getAbsentSchemes();
    for (const std::string scheme : kSchemes) {
      if (!transport::getTransportsForScheme(scheme).empty()) continue;
      const auto isForIt = [&](const format::TacticT& tactic) {
        return tactic.scheme.empty() || tactic.scheme == scheme;
      };
      const auto isOnIt = [&](const std::string& uri) { return uri.starts_with(scheme + ":"); };
      if (std::ranges::none_of(definition.plan.tactics, isForIt) ||
          (!definition.uris.empty() && std::ranges::none_of(definition.uris, isOnIt)))
        continue;
      const std::string line =
          scheme + "://: " + (absent.contains(scheme) ? absent.at(scheme) : whyNoTransport(scheme));
      if (std::ranges::count(report_.untried, line) == 0) report_.untried.push_back(line);
    }
    for (const format::TacticT& tactic : definition.plan.tactics) {
      if (!tactic.needs.empty()) unrun_[tactic.name] = tactic.needs;
    }
  }

  void checkTactic(const std::shared_ptr<const BoundOperator>& op) {
    const GuardedResult first = runGuarded(op, case_->inputs, {kFills[0], kFills[1], 1, false});
    const GuardedResult second = runGuarded(op, case_->inputs, {kFills[1], kFills[0], 3, true});
    if (std::ranges::count(report_.runs, where_) == 0) report_.runs.push_back(where_);
    for (const std::string& trespass : {first.trespass, second.trespass}) {
      if (!trespass.empty()) return complain("trespass", trespass);
    }
    if (!areWritten(first, second) || !agree(second, first,
                                             "when it is run again, with its threads in another order and other bytes "
                                             "round its tensors: a barrier or a bounds check may be missing"))
      return;
    if (case_->expected.size() > plan_->outputs.size())
      return complain("expected", "the case expects more outputs than it has");
    if (!case_->expected.empty()) agree(first, {case_->expected}, "which the case expects");
    if (reference_) {
      agree(first, *reference_, "as " + referencesPlace_);
    } else {
      reference_ = first;
      referencesPlace_ = where_;
      referencesDevice_ = op->device().info().uri;
    }
  }

  bool areWritten(const GuardedResult& first, const GuardedResult& second) {
    for (size_t i = 0; i < std::min(first.outputs.size(), second.outputs.size()); ++i) {
      const auto isFill = [](const Tensor& tensor, size_t index, std::byte fill) {
        return std::all_of(elementOf(tensor, index), elementOf(tensor, index + 1),
                           [&](std::byte each) { return each == fill; });
      };
      for (size_t k = 0; k < std::min(first.outputs[i].count(), second.outputs[i].count()); ++k) {
        if (!isFill(first.outputs[i], k, kFills[0]) || !isFill(second.outputs[i], k, kFills[1])) continue;
        complain("unwritten", fmt::format("it declares output {} as {}, but does not write {}", plan_->outputs[i].name,
                                          toString(first.outputs[i].shape()), placeOf(first.outputs[i], k)));
        return false;
      }
    }
    return true;
  }

  bool agree(const GuardedResult& actual, const GuardedResult& wanted, const std::string& source) {
    std::string difference;
    if (actual.fault.empty() != wanted.fault.empty()) {
      difference = actual.fault.empty() ? fmt::format("it does not report {:?}", wanted.fault)
                                        : fmt::format("it reports {:?}, and not a result", actual.fault);
    }
    for (size_t i = 0; difference.empty() && i < wanted.outputs.size(); ++i) {
      if (wanted.outputs[i]) difference = differenceOf(actual.outputs[i], wanted.outputs[i], case_->tolerance);
      if (!difference.empty()) difference = fmt::format("output {} {}", plan_->outputs[i].name, difference);
    }
    if (!difference.empty()) complain(source, difference + ", " + source);
    return difference.empty();
  }

  /// Every input but the first is a constant, so that what the operator prepares is checked too.
  void checkSaved() {
    pb::ModelProto model;
    model.set_ir_version(pb::IR_VERSION_2021_7_30);
    importOpset(model, creator_->nameSpace);
    pb::GraphProto& graph = *model.mutable_graph();
    pb::NodeProto& node = *graph.add_node();
    node.set_domain(creator_->nameSpace);
    node.set_op_type(creator_->name);
    setAttribute(node, "plugin_version", creator_->version);
    for (const auto& [name, value] : case_->fields) setAttribute(node, name, value);
    NamedTensors inputs;
    for (const Tensor& input : case_->inputs) {
      node.add_input(input ? "input" + std::to_string(node.input_size()) : "");
      const std::string& name = *node.input().rbegin();
      if (input && !inputs.empty()) *graph.add_initializer() = makeTensorProto(name, input);
      if (!input || !inputs.empty()) continue;
      inputs.emplace_back(name, input);
      *graph.add_input() = makeValueInfo(name, input.type(), std::vector(input.shape().begin(), input.shape().end()));
    }
    for (const Tensor& output : reference_->outputs) {
      node.add_output("output" + std::to_string(node.output_size()));
      *graph.add_output() = makeValueInfo(*node.output().rbegin(), output.type());
    }
    const RuntimeOptions runtime{.registry = &registry_};
    const Engine built = build(serialize(model).view(), {runtime, {referencesDevice_}, {}, false});
    GuardedResult result;
    for (const auto& [name, tensor] : load(built.bytes(), {runtime}).run(inputs)) result.outputs.push_back(tensor);
    agree(result, *reference_, "as it was before saving: a field is lost, or it reads outside its tensors");
  }

  const CreatorHandle& creator_;
  const PluginRegistry& registry_;
  const Devices& devices_;
  const CheckOptions& options_;
  OperatorCheck report_;
  std::set<std::pair<std::string, std::string>> complaints_;

  std::set<std::string> run_;                              ///< The tactics that some device took.
  std::map<std::string, std::vector<std::string>> unrun_;  ///< Those that a device might not, with their needs.
  const CheckCase* case_ = nullptr;
  const Plan* plan_ = nullptr;
  std::string where_;
  std::optional<GuardedResult> reference_;  ///< The case's first sound result.
  std::string referencesPlace_;
  std::string referencesDevice_;
};

std::vector<OperatorCheck> checkAll(const PluginRegistry& registry, const std::vector<CreatorHandle>& creators,
                                    const CheckOptions& options) {
  auto cases = options.cases.empty() ? decltype(readCases({}, {}))() : readCases(options.cases, creators);
  Devices devices;
  std::ranges::transform(options.devices, std::back_inserter(devices), transport::openTarget);
  for (const char* scheme : kSchemes) {
    if (!options.devices.empty()) break;
    for (const auto& device : transport::getTransportsForScheme(scheme))
      devices.push_back(transport::openTarget(device.uri));
  }

  // An operator that has several names is checked under those that have cases, or else under its first.
  std::set<const FerruleOperator*> covered;
  for (const auto& [creator, own] : cases) covered.insert(creator->abi->op);
  std::vector<OperatorCheck> reports;
  for (const CreatorHandle& creator : creators) {
    if (cases.contains(creator.get()) || covered.insert(creator->abi->op).second)
      reports.push_back(Checker(creator, registry, devices, options).check(std::move(cases[creator.get()])));
  }
  return reports;
}

}  // namespace

std::vector<OperatorCheck> checkPlugin(const std::filesystem::path& library, const CheckOptions& options) {
  PluginRegistry registry(nullptr);
  registry.loadLibraryOrThrow(library);
  const std::vector<CreatorHandle> creators = registry.getAllCreators(CreatorKind::kOperator);
  if (creators.empty()) fail(ErrorCode::kPlugin, "{} has no operator", library.string());
  return checkAll(registry, creators, options);
}

OperatorCheck checkOperator(const CreatorHandle& creator, const CheckOptions& options) {
  if (!creator || creator->kind != CreatorKind::kOperator)
    fail(ErrorCode::kNotFound, "there is no such operator to check");
  return checkAll(PluginRegistry::global(), {creator}, options).at(0);
}

}  // namespace ferrule
