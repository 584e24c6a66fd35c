/// The custom-operator library: every operator of a registry, under its own domain and name.
#include "library.hpp"

#include <ferrule/operator.hpp>
#include <ferrule/operator_schema.hpp>

#include <algorithm>
#include <charconv>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <sstream>
#include <string_view>
#include <tuple>

#include "attributes.hpp"
#include "custom_op.hpp"
#include "kernels.hpp"
#include "ort_api.hpp"
#include "shapes.hpp"

namespace ferrule::ort {
namespace {

struct OnnxOperator {
  int opset;
  std::string_view name;
};

/// Each version of each operator that ONNX defines.
constexpr OnnxOperator kOnnxOperators[] = {
#include "onnx_operators.inc"
};

/// The highest opset that ONNX Runtime allows a custom domain.
constexpr int kLastOpset = 1000;

int numberIn(std::string_view text, int otherwise) {
  int number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() && number >= 1 && number <= kLastOpset ? number : otherwise;
}

/// The custom operators for one registry.
class Domains {
 public:
  Domains(const OrtApiBase& base, std::unique_ptr<PluginRegistry> registry, bool replaceStandard)
      : api_(*base.GetApi(kApiVersion)),
        registry_(std::move(registry)),
        creators_(registry_->getVisibleCreators(CreatorKind::kOperator)),
        survivesSkippedInputs_(isAtLeast(base, 24)),
        checksOutputIndex_(isAtLeast(base, 32)) {
    for (const OperatorSchema& schema : hostedOperators(*registry_)) {
      const Creator& creator = *schema.creator;
      const auto* standard = std::ranges::find(kOnnxOperators, creator.name, &OnnxOperator::name);
      if (!creator.nameSpace.empty() || standard == std::end(kOnnxOperators)) {
        addCustom(schema, false);
        if (schema.runsOnCuda) addCustom(schema, true);
      } else if (replaceStandard) {
        addStandard(creator.name);
      }
    }
  }

  void addTo(OrtSessionOptions& options) const {
    for (const auto& [name, domain] : domains_) check(api_, api_.AddCustomOpDomain(&options, domain.get()));
  }

 private:
  void add(const std::string& domain, OpSpec spec) {
    if (!domains_.contains(domain)) {
      domains_.emplace(domain, create(api_, api_.ReleaseCustomOpDomain, api_.CreateCustomOpDomain, domain.c_str()));
    }
    check(api_, api_.CustomOpDomain_Add(domains_.at(domain).get(), &ops_.emplace_back(api_, std::move(spec))));
  }

  /// ONNX Runtime takes a node's output types from the first kernel that fits its inputs, so each rule is a kernel.
  /// Where a field chooses another type, shape inference says so.
  void addCustom(const OperatorSchema& schema, bool onCuda) {
    const CreatorHandle& creator = schema.creator;
    OpSpec spec{.name = creator->name, .firstOpset = kLastOpset, .provider = onCuda ? kCudaProvider : nullptr};
    bool versionsDiffer = false;
    for (const CreatorHandle& other : creators_) {
      if (other->name != creator->name || other->nameSpace != creator->nameSpace) continue;
      spec.firstOpset = std::min(spec.firstOpset, numberIn(other->version, 1));
      versionsDiffer |= other->abi->op != creator->abi->op;
    }
    const auto choose = [this, creator, versionsDiffer](const Attributes& attributes) {
      return creatorFor(*registry_, creator, versionsDiffer, attributes);
    };
    spec.makeKernel = [this, choose, onCuda](const OrtKernelInfo& info) {
      return makeKernel(api_, info, choose(attributesOf(api_, info)), onCuda);
    };
    if (survivesSkippedInputs_ || std::ranges::none_of(schema.inputs, &OperatorSchema::Input::optional)) {
      spec.inferShapes = [this, choose](OrtShapeInferContext& context) {
        const Attributes attributes = attributesOf(api_, context);
        const CreatorHandle chosen = choose(attributes);
        inferShapes(api_, Operator(chosen, fieldsOf(*chosen, attributes)), context, checksOutputIndex_ ? SIZE_MAX : 1);
      };
    }
    for (const OperatorSchema::TypeRule& rule : schema.typeRules) {
      OpSpec typed = spec;
      for (size_t i = 0; i < schema.inputs.size(); ++i) {
        const OperatorSchema::Input& input = schema.inputs[i];
        const bool onHost = onCuda && input.scalarType != DataType::kNone;
        typed.inputs.push_back({static_cast<int32_t>(rule.inputs[i]), input.optional, onHost});
      }
      for (const DataType type : rule.outputs) typed.outputs.push_back({static_cast<int32_t>(type), true});
      typed.outputs.at(0).optional = checksOutputIndex_;
      add(creator->nameSpace, std::move(typed));
    }
  }

  /// Replaces the kernels and leaves ONNX's schema, with its defaults, checks and inference for each opset. ONNX
  /// Runtime makes a schema from the first custom operator of a name, so that one starts at an opset that no model has.
  /// The others declare no inputs, and so fit a node of any types.
  void addStandard(const std::string& name) {
    add("", {.name = name, .firstOpset = kLastOpset, .lastOpset = kLastOpset});
    std::set<int> opsets;
    for (const OnnxOperator& standard : kOnnxOperators) {
      if (standard.name == name) opsets.insert(standard.opset);
    }
    for (const int opset : opsets) {
      const CreatorHandle creator = newestCreator(creators_, "", name, opset);
      if (!creator) continue;
      const auto make = [this, schema = schemaOf(creator), opset](const OrtKernelInfo& info) {
        return makeStandardKernel(api_, info, schema, opset);
      };
      add("", {.name = name, .firstOpset = opset, .lastOpset = opset, .makeKernel = make});
    }
  }

  const OrtApi& api_;
  std::unique_ptr<PluginRegistry> registry_;
  std::vector<CreatorHandle> creators_;  ///< While they are held, no other takes the address of one.
  // Shape inference in older versions crashes where a node skips an input, and writes past the end of its outputs if it
  // is told of one that the node does not list. Nothing says how many it lists.
  bool survivesSkippedInputs_;
  bool checksOutputIndex_;
  std::deque<CustomOp> ops_;
  std::map<std::string, Owned<OrtCustomOpDomain>> domains_;
};

/// ONNX Runtime never says when it is done with a domain, so each is kept, and serves all that ask for the same.
const Domains& domainsFor(const OrtApiBase& base, const std::set<std::string>& plugins, bool replaceStandard) {
  auto registry = std::make_unique<PluginRegistry>();
  for (const std::string& plugin : plugins) registry->loadLibraryOrThrow(plugin);
  const std::vector<CreatorHandle> creators = registry->getVisibleCreators(CreatorKind::kOperator);
  std::vector<std::pair<std::string, const FerruleCreator*>> identity;
  identity.reserve(creators.size());
  for (const CreatorHandle& creator : creators) identity.emplace_back(creator->nameSpace, creator->abi);

  const std::tuple key(&base, identity, replaceStandard);
  static std::mutex mutex;
  static auto& all = *new std::map<std::remove_const_t<decltype(key)>, std::unique_ptr<Domains>>;
  std::unique_lock lock(mutex);
  if (const auto found = all.find(key); found != all.end()) return *found->second;
  lock.unlock();  // An operator's `define` may take a lock of its own, such as Python's.
  auto made = std::make_unique<Domains>(base, std::move(registry), replaceStandard);
  lock.lock();
  return *all.try_emplace(key, std::move(made)).first->second;
}

std::string setting(const OrtApi& api, const OrtSessionOptions& options, const char* key) {
  size_t size = 0;
  if (!succeeds(api, api.GetSessionConfigEntry(&options, key, nullptr, &size))) return "";
  std::string value(size, '\0');
  check(api, api.GetSessionConfigEntry(&options, key, value.data(), &size));
  value.pop_back();
  return value;
}

}  // namespace
}  // namespace ferrule::ort

OrtStatus* ferruleRegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base, const char* const* plugins,
                                    size_t pluginCount, int replaceStandard) {
  using namespace ferrule::ort;
  const OrtApi* api = apiOf(*base);
  if (api == nullptr) return base->GetApi(1)->CreateStatus(ORT_FAIL, "Ferrule needs ONNX Runtime 1.18 or later");
  return asStatus(*api, [&] {
    std::set<std::string> paths(plugins, plugins + pluginCount);
    std::istringstream listed(setting(*api, *options, "ferrule.plugins"));
    for (std::string path; std::getline(listed, path, ':');) paths.insert(path);
    paths.erase("");
    const std::string replace = setting(*api, *options, "ferrule.replace_standard");
    if (!replace.empty() && replace != "0" && replace != "1") {
      throw std::runtime_error("ferrule.replace_standard must be 0 or 1, not " + replace);
    }
    domainsFor(*base, paths, replaceStandard != 0 || replace == "1").addTo(*options);
  });
}

OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base) {
  return ferruleRegisterCustomOps(options, base, nullptr, 0, 0);
}
