/// The custom-operator library through ONNX Runtime's C API, with the packaged runtime. That has no CUDA provider, so
/// a copy of its API plays one: it runs the CUDA kernels as the CPU's, and says that their tensors are on the GPU.
#include <onnx/defs/parser.h>
#include <ferrule/shared_object.hpp>
#include <ferrule/transport.hpp>

#include "library.hpp"
#include "ort_api.hpp"
#include "support.hpp"

namespace ferrule::test {
namespace {

using ort::check;
using ort::create;

std::filesystem::path installed(const char* name) {
  return library("zoo").parent_path().parent_path() / name;
}

const OrtApiBase& realBase() {
  static const auto getBase =
      SharedObject::driver(installed("ferrule/libonnxruntime.so.1")).require<decltype(&OrtGetApiBase)>("OrtGetApiBase");
  return *getBase();
}

const OrtApi& api() {
  return *realBase().GetApi(ort::kApiVersion);
}

const OrtMemoryInfo* cpuMemory() {
  static const auto* memory =
      create(api(), api().ReleaseMemoryInfo, api().CreateCpuMemoryInfo, OrtDeviceAllocator, OrtMemTypeDefault)
          .release();
  return memory;
}

void* providersStream = nullptr;
int streamRequests = 0;

// NOLINTBEGIN(bugprone-exception-escape): the runtime is open before any of these is called.
OrtApi makeCudaProvider() {
  OrtApi played = api();
  played.CustomOpDomain_Add = [](OrtCustomOpDomain* domain, const OrtCustomOp* op) noexcept -> OrtStatus* {
    if (op->GetExecutionProviderType(op) == nullptr) return nullptr;
    const_cast<OrtCustomOp*>(op)->GetExecutionProviderType = [](const OrtCustomOp*) -> const char* { return nullptr; };
    return api().CustomOpDomain_Add(domain, op);
  };
  played.GetTensorMemoryInfo = [](const OrtValue* value, const OrtMemoryInfo** memory) noexcept -> OrtStatus* {
    return ort::asStatus(api(), [&] {
      FerruleResult described{};
      ort::describe(api(), *value, described);
      described.rank == 0 ? void(*memory = cpuMemory()) : check(api(), api().GetTensorMemoryInfo(value, memory));
    });
  };
  played.MemoryInfoGetDeviceType = [](const OrtMemoryInfo* memory, OrtMemoryInfoDeviceType* type) noexcept {
    *type = memory == cpuMemory() ? OrtMemoryInfoDeviceType_CPU : OrtMemoryInfoDeviceType_GPU;
  };
  played.KernelContext_GetGPUComputeStream = [](const OrtKernelContext*, void** stream) noexcept -> OrtStatus* {
    ++streamRequests;
    *stream = providersStream;
    return nullptr;
  };
  return played;
}

const OrtApi* cudaProviderApi(uint32_t /*version*/) noexcept {
  static const OrtApi played = makeCudaProvider();
  return &played;
}

const char* realVersion() noexcept {
  return realBase().GetVersionString();
}
// NOLINTEND(bugprone-exception-escape)

constexpr OrtApiBase kCudaBase{cudaProviderApi, realVersion};

/// Runs a graph from its input x into its output y.
void run(const OrtApiBase& base, const std::string& graph, const Tensor& x, const Tensor& y) {
  onnx::ModelProto model;
  const std::string text = R"(<ir_version: 8, opset_import: ["": 16, "c": 1, "zoo": 3, "ferrule": 1]> test )" + graph;
  ASSERT_TRUE(onnx::OnnxParser::Parse(model, text.c_str()).IsOK());
  const std::string bytes = model.SerializeAsString();

  const auto env = create(api(), api().ReleaseEnv, api().CreateEnv, ORT_LOGGING_LEVEL_FATAL, "test");
  const auto options = create(api(), api().ReleaseSessionOptions, api().CreateSessionOptions);
  const std::string plugins = library("plain").string() + ":" + library("zoo").string();
  check(api(), api().AddSessionConfigEntry(options.get(), "ferrule.plugins", plugins.c_str()));
  check(api(), api().AddSessionConfigEntry(options.get(), "ferrule.replace_standard", "1"));
  check(api(), SharedObject::driver(installed("libferrule_custom_ops.so"))
                   .require<decltype(&RegisterCustomOps)>("RegisterCustomOps")(options.get(), &base));
  const auto session = create(api(), api().ReleaseSession, api().CreateSessionFromArray, env.get(), bytes.data(),
                              bytes.size(), options.get());

  const auto wrap = [](const Tensor& tensor) {
    return create(api(), api().ReleaseValue, api().CreateTensorWithDataAsOrtValue, cpuMemory(), tensor.data(),
                  tensor.byteSize(), tensor.shape().data(), tensor.shape().size(),
                  static_cast<ONNXTensorElementDataType>(tensor.type()));
  };
  const std::array owners{wrap(x), wrap(y)};
  std::array values{owners[0].get(), owners[1].get()};
  const std::array names{"x", "y"};
  check(api(), api().Run(session.get(), nullptr, names.data(), values.data(), 1, &names[1], 1, &values[1]));
}

TEST(OnnxRuntimeHost, ANodeMaySkipAnInput) {
  const Tensor y = Tensor::empty(DataType::kInt64, {2});
  run(realBase(), R"((int64 x) => (int64[N] y) { y = zoo.Iota(x, "") })", Tensor::scalar<int64_t>(2), y);
  EXPECT_THAT(valuesOf<int64_t>(y), ElementsAre(0, 1));
}

TEST(OnnxRuntimeHost, ANodeMayListFewerOutputsThanItsOperatorHas) {
  const Tensor y = floats({0, 0});
  run(realBase(), "(float[2] x) => (float[2] y) { y = zoo.AddSum(x, x) }", floats({1, 2}), y);
  EXPECT_THAT(valuesOf(y), ElementsAre(4, 5));
}

TEST(OnnxRuntimeHost, AFieldMayChooseAnOutputsType) {
  const Tensor y = floats({0, 0, 0}).front({1, 3, 1, 1});
  run(realBase(), R"((uint8[1,1,1,3] x) => (float[1,3,1,1] y) {
        p = ferrule.Letterbox<height=1, width=1, scale=0.5, output_type="float16">(x) y = Cast<to=1>(p) })",
      tensorOf<uint8_t>({1, 2, 3}, {1, 1, 1, 3}), y);
  EXPECT_THAT(valuesOf(y), ElementsAre(0.5, 1, 1.5));
}

TEST(OnnxRuntimeHost, ATypeThatAReplacementLacksStaysWithTheRuntime) {
  const Tensor y = Tensor::empty(DataType::kFloat64, {1, 1, 1, 1});
  run(realBase(), R"((double[1,1,1,1] x) => (double[1,1,1,1] y) <double[1,4] r = {0, 0, 1, 1}, int64[1] i = {0}> {
        y = RoiAlign(x, r, i) })",
      tensorOf<double>({1e200}, {1, 1, 1, 1}), y);
  EXPECT_THAT(valuesOf<double>(y), ElementsAre(1e200));
}

using OnnxRuntimeProvider = OnEachDevice;
RUN_ON_SCHEMES(OnnxRuntimeProvider, "cuda");

TEST_P(OnnxRuntimeProvider, KernelsRunOnItsStreamAndMemory) {
  const auto device = transport::openDevice(uri);
  const auto stream = device->createStream(nullptr);
  providersStream = stream->native();
  streamRequests = 0;
  const auto onGpu = [&](const std::string& graph, const Tensor& x, DataType type, int64_t count) {
    const Tensor y = device->empty(type, {count});
    run(kCudaBase, graph, x, y);
    stream->synchronize();
    return y;
  };
  const Tensor x = floats({1, -2, 3}).copyTo(uri);
  EXPECT_THAT(valuesOf(onGpu("(float[3] x) => (float[3] y) { y = c.AddBias(x) }", x, DataType::kFloat32, 3)),
              ElementsAre(2, -1, 4));
  EXPECT_THAT(valuesOf(onGpu("(float[3] x) => (float[N] y) { y = zoo.Positives(x) }", x, DataType::kFloat32, 2)),
              ElementsAre(1, 3));
  EXPECT_THAT(valuesOf<int64_t>(onGpu("(int64 x) => (int64[N] y) { y = zoo.Iota(x) }", Tensor::scalar<int64_t>(3),
                                      DataType::kInt64, 3)),
              ElementsAre(0, 1, 2));
  EXPECT_EQ(streamRequests, 3);
}

}  // namespace
}  // namespace ferrule::test
