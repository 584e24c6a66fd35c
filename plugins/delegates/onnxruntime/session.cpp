#include "session.hpp"

#include <onnxruntime_session_options_config_keys.h>
#include <ferrule/data_type.hpp>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "guests.hpp"
#include "messages.hpp"

namespace ferrule::ort {
namespace {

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

}  // namespace

Session::Session(const FerruleHost& host, const FerrulePart& part)
    : host_(host),
      runtime_(Runtime::open(part.runtime, part.device.device_type)),
      api_(*runtime_.api),
      weights_(api_, part.weightCount, std::pmr::get_default_resource()),
      domain_(create(api_, api_.ReleaseCustomOpDomain, api_.CreateCustomOpDomain, FERRULE_GUEST_DOMAIN)),
      session_(open(part)),
      inputs_(describePorts({part.inputNames, part.inputCount}, api_.SessionGetInputTypeInfo)),
      outputs_(describePorts({part.outputNames, part.outputCount}, api_.SessionGetOutputTypeInfo)) {}

Owned<OrtSession> Session::open(const FerrulePart& part) try {
  requireNoAddresses(part);
  const auto options = create(api_, api_.ReleaseSessionOptions, api_.CreateSessionOptions);
  const auto set = [&](const char* key, const char* value) {
    check(api_, api_.AddSessionConfigEntry(options.get(), key, value));
  };
  check(api_, api_.SetIntraOpNumThreads(options.get(), part.threads));
  check(api_, api_.SetSessionLogSeverityLevel(options.get(), kLogLevel));
  set(kOrtSessionOptionsConfigLoadModelFormat, "ONNX");
  if (part.asWritten != 0) check(api_, api_.SetSessionGraphOptimizationLevel(options.get(), ORT_DISABLE_ALL));
  if (part.alone == 0) set(kOrtSessionOptionsConfigForceSpinningStop, "1");
  // An engine's weights are all in its file. Nothing can be opened below a device, whatever path a tensor names.
  set(kOrtSessionOptionsModelExternalInitializersFileFolderPath, "/dev/null");
  // From 1.32 on, this spares a copy of the weights.
  set("session.use_external_initializer_file_buffers_directly", "1");
  // These two fire only where sizes are known, and make a transformer on the CPU slower by a sixth.
  if (part.device.device_type == kDLCPU)
    set(kOrtSessionOptionsDisableSpecifiedOptimizers, "MatMulAddFusion;SkipLayerNormFusion");
  if (part.device.device_type == kDLCUDA) useCuda(*options, part);

  std::vector<const char*> names(part.weightCount);
  for (size_t i = 0; i < names.size(); ++i) {
    names[i] = part.weights[i].name;
    weights_[i] = wrap(*runtime_.cpu, part.weights[i].tensor);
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

void Session::useCuda(OrtSessionOptions& options, const FerrulePart& part) {
  if (!runtime_.hasCuda()) {
    throw std::runtime_error(
        "the engine was built for ONNX Runtime's CUDA provider, and this ONNX Runtime has none\n"
        "  install onnxruntime-gpu, or name its library with --onnxruntime (onnxruntime=PATH)");
  }
  const auto cuda = create(api_, api_.ReleaseCUDAProviderOptions, api_.CreateCUDAProviderOptions);
  const std::string id = std::to_string(part.device.device_id);
  const char* key = "device_id";
  const char* value = id.c_str();
  check(api_, api_.UpdateCUDAProviderOptions(cuda.get(), &key, &value, 1));
  check(api_, api_.UpdateCUDAProviderOptionsWithValue(cuda.get(), "user_compute_stream", part.stream));
  check(api_, api_.SessionOptionsAppendExecutionProvider_CUDA_V2(&options, cuda.get()));
  gpu_ = create(api_, api_.ReleaseMemoryInfo, api_.CreateMemoryInfo, "Cuda", OrtDeviceAllocator, part.device.device_id,
                OrtMemTypeDefault);
}

/// A part lists its inputs and outputs in the order of its model's.
std::vector<Session::Port> Session::describePorts(std::span<const char* const> names,
                                                  decltype(OrtApi::SessionGetInputTypeInfo) typeOf) const {
  std::vector<Port> ports;
  for (const char* name : names) {
    auto type = create(api_, api_.ReleaseTypeInfo, typeOf, session_.get(), ports.size());
    ONNXType kind{};
    const OrtTensorTypeAndShapeInfo* tensor = nullptr;
    ONNXTensorElementDataType element{};
    check(api_, api_.GetOnnxTypeFromTypeInfo(type.get(), &kind));
    if (kind == ONNX_TYPE_TENSOR) check(api_, api_.CastTypeInfoToTensorInfo(type.get(), &tensor));
    if (tensor != nullptr) check(api_, api_.GetTensorElementType(tensor, &element));
    if (fromOnnx(element) != DataType::kNone) type.reset();
    if (type && gpu_)
      throw std::runtime_error(std::string(name) + " is no tensor of numbers, so it cannot be on a GPU");
    ports.push_back({name, std::move(type)});
  }
  return ports;
}

void Session::run(const DLTensor* inputs, FerruleResult* results) const {
  std::array<std::byte, 1024> stack;
  std::pmr::monotonic_buffer_resource arena(stack.data(), stack.size());
  std::pmr::vector<const char*> names(&arena);
  names.reserve(inputs_.size() + outputs_.size());
  Values feeds(api_, inputs_.size(), &arena);
  Values fetches(api_, outputs_.size(), &arena);
  for (size_t i = 0; i < inputs_.size(); ++i) {
    // An optional input is absent where it is not fed.
    feeds[names.size()] = feed(inputs_[i], inputs[i]);
    if (feeds[names.size()] != nullptr) names.push_back(inputs_[i].name.c_str());
  }
  const size_t fed = names.size();
  for (size_t i = 0; i < outputs_.size(); ++i) {
    names.push_back(outputs_[i].name.c_str());
    FerruleResult& given = results[i];
    if (given.data == nullptr) continue;
    fetches[i] = wrap(gpu_ ? *gpu_ : *runtime_.cpu,
                      {given.data, {kDLCPU, 0}, given.rank, toDLPack(fromOnnx(given.type)), given.shape});
  }
  const RunOptions options(host_, runtime_);
  if (gpu_) {
    runOnGpu(options.get(), feeds, fetches);
  } else {
    check(api_, api_.Run(session_.get(), options.get(), names.data(), feeds.data(), fed, names.data() + fed,
                         fetches.size(), fetches.data()));
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (results[i].data == nullptr) handOver(outputs_[i], fetches[i], results[i]);
  }
}

/// Only a binding keeps new results on the GPU.
void Session::runOnGpu(const OrtRunOptions* options, const Values& feeds, Values& fetches) const {
  const auto binding = create(api_, api_.ReleaseIoBinding, api_.CreateIoBinding, session_.get());
  for (size_t i = 0; i < feeds.size(); ++i)
    check(api_, api_.BindInput(binding.get(), inputs_[i].name.c_str(), feeds[i]));
  for (size_t i = 0; i < fetches.size(); ++i) {
    const char* name = outputs_[i].name.c_str();
    check(api_, fetches[i] != nullptr ? api_.BindOutput(binding.get(), name, fetches[i])
                                      : api_.BindOutputToDevice(binding.get(), name, gpu_.get()));
  }
  check(api_, api_.RunWithBinding(session_.get(), options, binding.get()));
  OrtAllocator* allocator = nullptr;
  OrtValue** values = nullptr;
  size_t count = 0;
  check(api_, api_.GetAllocatorWithDefaultOptions(&allocator));
  check(api_, api_.GetBoundOutputValues(binding.get(), allocator, &values, &count));
  for (size_t i = 0; i < count; ++i) api_.ReleaseValue(std::exchange(fetches.at(i), values[i]));
  allocator->Free(allocator, static_cast<void*>(values));
}

OrtValue* Session::wrap(const OrtMemoryInfo& where, const DLTensor& tensor) const {
  const DataType type = fromDLPack(tensor.dtype);
  size_t bytes = sizeOf(type);
  for (const int64_t dim : std::span(tensor.shape, tensor.ndim)) bytes *= dim;
  return create(api_, api_.ReleaseValue, api_.CreateTensorWithDataAsOrtValue, &where,
                static_cast<std::byte*>(tensor.data) + tensor.byte_offset, bytes, tensor.shape,
                static_cast<size_t>(tensor.ndim), static_cast<ONNXTensorElementDataType>(type))
      .release();
}

OrtValue* Session::feed(const Port& port, const DLTensor& input) const {
  if (!port.messageType) return wrap(gpu_ ? *gpu_ : *runtime_.cpu, input);
  try {
    if (input.ndim != 1) throw std::runtime_error("a message must be a vector of bytes");
    const std::string_view message(static_cast<const char*>(input.data), input.shape[0]);
    return messageCodec().decode(runtime_, *port.messageType, message);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error("input \"" + port.name + "\": " + error.what());
  }
}

void Session::handOver(const Port& port, OrtValue*& value, FerruleResult& result) const {
  if (port.messageType) {
    auto* message = new std::string(messageCodec().encode(runtime_, value));
    result = {message->data(),        FERRULE_UINT8, 1,
              {std::ssize(*message)}, message,       [](void* owner) { delete static_cast<std::string*>(owner); }};
    return;
  }
  describe(api_, *value, result);
  result.owner = std::exchange(value, nullptr);
  result.release = reinterpret_cast<void (*)(void*)>(api_.ReleaseValue);
}

}  // namespace ferrule::ort
