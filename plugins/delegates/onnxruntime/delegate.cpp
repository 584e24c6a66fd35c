/// The delegate that gives a part of a model to ONNX Runtime, as one session.
#include <ferrule/abi.h>
#include <onnxruntime_session_options_config_keys.h>
#include <ferrule/data_type.hpp>
#include <ferrule/status.hpp>

#include <array>
#include <cstring>
#include <deque>
#include <memory_resource>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "custom_op.hpp"
#include "ort_api.hpp"
#include "runtime.hpp"

namespace ferrule::ort {
namespace {

/// Names that outlive the call that brought them, as the C strings that ONNX Runtime takes.
class Names {
 public:
  Names(const char* const* names, size_t count) : texts_(names, names + count) {
    for (const std::string& text : texts_) pointers_.push_back(text.c_str());
  }

  const char* const* data() const { return pointers_.data(); }
  size_t size() const { return pointers_.size(); }

 private:
  std::vector<std::string> texts_;
  std::vector<const char*> pointers_;
};

/// OrtValues in the array that the C API takes. Those that are not null when it goes are released.
struct Values : std::pmr::vector<OrtValue*> {
  Values(const OrtApi& ortApi, size_t count, std::pmr::memory_resource* memory) : vector(count, memory), api(ortApi) {}
  ~Values() {
    for (OrtValue* value : *this) api.ReleaseValue(value);
  }
  Values(const Values&) = delete;
  Values& operator=(const Values&) = delete;

  const OrtApi& api;
};

void runGuest(const FerruleGuest& guest, KernelCall& kernel, int32_t threads) {
  struct Call : FerruleGuestCall {
    KernelCall* kernel;
  };
  const auto output = [](FerruleGuestCall* self, size_t index, const int64_t* shape, int32_t rank, void** data) {
    const KernelCall& owner = *static_cast<Call*>(self)->kernel;
    return catchStatus([&] { *data = owner.dataOf(*owner.output(index, {shape, shape + rank})); });
  };
  Call call{{kernel.inputs().data(), kernel.threads(threads), output}, &kernel};
  throwStatus(guest.run(&guest, &call));
}

/// `threads` is the size of the session's pool.
OpSpec specOf(const FerruleGuest& guest, int32_t threads) {
  OpSpec spec{.name = guest.opType};
  for (const int32_t type : std::span(guest.inputTypes, guest.inputCount)) spec.inputs.push_back({type});
  for (const int32_t type : std::span(guest.outputTypes, guest.outputCount)) spec.outputs.push_back({type});
  spec.makeKernel = [&guest, threads](const OrtKernelInfo& /*info*/) -> Kernel {
    return [&guest, threads](KernelCall& call) { runGuest(guest, call, threads); };
  };
  return spec;
}

/// The options of one run. Where the user can interrupt it they are its own, since they carry the order to stop.
class RunOptions {
 public:
  RunOptions(const FerruleHost& host, const Runtime& runtime) : host_(host), runtime_(runtime) {
    if (host.onInterrupt(&host, nullptr, nullptr) == 0) return;
    const OrtApi& api = *runtime.api;
    own_ = create(api, api.ReleaseRunOptions, api.CreateRunOptions);
    check(api, api.RunOptionsSetRunLogSeverityLevel(own_.get(), kLogLevel));
    const auto stop = [](void* user) {
      const auto& self = *static_cast<RunOptions*>(user);
      succeeds(*self.runtime_.api, self.runtime_.api->RunOptionsSetTerminate(self.own_.get()));
    };
    host.onInterrupt(&host, stop, this);
  }

  ~RunOptions() {
    if (own_) host_.onInterrupt(&host_, nullptr, nullptr);
  }
  RunOptions(const RunOptions&) = delete;
  RunOptions& operator=(const RunOptions&) = delete;

  const OrtRunOptions* get() const { return own_ ? own_.get() : runtime_.quietRun; }

 private:
  const FerruleHost& host_;
  const Runtime& runtime_;
  Owned<OrtRunOptions> own_{nullptr, nullptr};
};

/// ONNX Runtime takes external data whose location has this mark to lie at the address that its offset gives.
void requireNoAddresses(const FerrulePart& part) {
  constexpr std::string_view kMark = "_MEM_ADDR_";
  if (memmem(part.model, part.modelSize, kMark.data(), kMark.size()) != nullptr)
    throw std::runtime_error("the model has _MEM_ADDR_ in it, with which a tensor could name an address in memory");
}

class Session {
 public:
  Session(const FerruleHost& host, const FerrulePart& part)
      : host_(host),
        runtime_(Runtime::open(part.runtime)),
        api_(*runtime_.api),
        inputs_(part.inputNames, part.inputCount),
        outputs_(part.outputNames, part.outputCount),
        weights_(api_, part.weightCount, std::pmr::get_default_resource()),
        domain_(create(api_, api_.ReleaseCustomOpDomain, api_.CreateCustomOpDomain, FERRULE_GUEST_DOMAIN)),
        session_(open(part)) {}

  void run(const DLTensor* inputs, FerruleResult* results) const {
    std::array<std::byte, 512> stack;
    std::pmr::monotonic_buffer_resource arena(stack.data(), stack.size());
    Values feeds(api_, inputs_.size(), &arena);
    Values fetches(api_, outputs_.size(), &arena);
    for (size_t i = 0; i < feeds.size(); ++i) feeds[i] = wrap(inputs[i]);
    for (size_t i = 0; i < fetches.size(); ++i) {
      FerruleResult& given = results[i];
      if (given.data != nullptr)
        fetches[i] = wrap(given.data, fromOnnx(given.type), {given.shape, given.shape + given.rank});
    }
    const RunOptions options(host_, runtime_);
    check(api_, api_.Run(session_.get(), options.get(), inputs_.data(), feeds.data(), feeds.size(), outputs_.data(),
                         fetches.size(), fetches.data()));
    for (size_t i = 0; i < fetches.size(); ++i) {
      if (results[i].data != nullptr) continue;
      describe(api_, *fetches[i], results[i]);
      results[i].owner = std::exchange(fetches[i], nullptr);
      results[i].release = reinterpret_cast<void (*)(void*)>(api_.ReleaseValue);
    }
  }

 private:
  OrtValue* wrap(void* data, DataType type, std::span<const int64_t> shape) const {
    size_t bytes = sizeOf(type);
    for (const int64_t dim : shape) bytes *= dim;
    return create(api_, api_.ReleaseValue, api_.CreateTensorWithDataAsOrtValue, runtime_.cpu, data, bytes, shape.data(),
                  shape.size(), static_cast<ONNXTensorElementDataType>(type))
        .release();
  }

  OrtValue* wrap(const DLTensor& tensor) const {
    return wrap(tensor.data, fromDLPack(tensor.dtype), {tensor.shape, tensor.shape + tensor.ndim});
  }

  Owned<OrtSession> open(const FerrulePart& part) try {
    requireNoAddresses(part);
    const auto options = create(api_, api_.ReleaseSessionOptions, api_.CreateSessionOptions);
    const auto set = [&](const char* key, const char* value) {
      check(api_, api_.AddSessionConfigEntry(options.get(), key, value));
    };
    check(api_, api_.SetIntraOpNumThreads(options.get(), part.threads));
    check(api_, api_.SetSessionLogSeverityLevel(options.get(), kLogLevel));
    set(kOrtSessionOptionsConfigLoadModelFormat, "ONNX");
    if (part.alone == 0) set(kOrtSessionOptionsConfigForceSpinningStop, "1");
    // An engine's weights are all in its file. Nothing can be opened below a device, whatever path a tensor names.
    set(kOrtSessionOptionsModelExternalInitializersFileFolderPath, "/dev/null");

    std::vector<const char*> names(part.weightCount);
    for (size_t i = 0; i < names.size(); ++i) {
      names[i] = part.weights[i].name;
      weights_[i] = wrap(part.weights[i].tensor);
    }
    check(api_, api_.AddExternalInitializers(options.get(), names.data(), weights_.data(), names.size()));

    std::unique_lock lock(runtime_.customDomains, std::defer_lock);
    for (const FerruleGuest* guest : std::span(part.guests, part.guestCount)) {
      check(api_, api_.CustomOpDomain_Add(domain_.get(), &guests_.emplace_back(api_, specOf(*guest, part.threads))));
    }
    if (!guests_.empty()) {
      check(api_, api_.AddCustomOpDomain(options.get(), domain_.get()));
      lock.lock();
    }
    return create(api_, api_.ReleaseSession, api_.CreateSessionFromArray, runtime_.env, part.model, part.modelSize,
                  options.get());
  } catch (const std::runtime_error& error) {
    // The commonest refusal comes at the end of a C++ signature and a page of policy.
    const std::string_view message = error.what();
    const size_t limit = message.find("Current official support for domain");
    if (limit == std::string_view::npos) throw;
    throw std::runtime_error(
        "the model's opset is too new for this ONNX Runtime. " +
        std::string(message.substr(limit, message.find('\n', limit) - limit)) +
        "\n  export the model with an older opset, or name a newer library with --onnxruntime (onnxruntime=PATH)");
  }

  const FerruleHost& host_;
  Runtime& runtime_;
  const OrtApi& api_;
  Names inputs_;
  Names outputs_;
  Values weights_;
  std::deque<CustomOp> guests_;
  Owned<OrtCustomOpDomain> domain_;
  Owned<OrtSession> session_;
};

constexpr FerruleDelegate kDelegate{
    [](const FerruleHost* host, const FerrulePart* part, void** instance) {
      return catchStatus([&] { *instance = new Session(*host, *part); });
    },
    [](void* instance) { delete static_cast<Session*>(instance); },
    [](const void* instance, const DLTensor* inputs, FerruleResult* outputs) {
      return catchStatus([&] { static_cast<const Session*>(instance)->run(inputs, outputs); });
    }};
constexpr FerruleCreator kCreator{FERRULE_ABI_VERSION, "ferrule", "onnxruntime", "1", nullptr, &kDelegate, "cpu://"};
constexpr std::array kCreators{&kCreator};
constexpr FerruleLibrary kLibrary{FERRULE_ABI_VERSION, kCreators.data(), kCreators.size(), nullptr};

}  // namespace
}  // namespace ferrule::ort

const FerruleLibrary* ferrulePluginLibrary() {
  return &ferrule::ort::kLibrary;
}
