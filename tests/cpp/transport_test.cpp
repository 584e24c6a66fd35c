/// The transport registry: identity on described devices, declarations, and native contexts on real ones.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vulkan/vulkan_core.h>
#include <ferrule/shared_object.hpp>
#include <ferrule/shared_tensor.hpp>
#include <ferrule/transport.hpp>

#include <future>

#include "support.hpp"

namespace ferrule::test {
namespace {

using namespace transport;
using testing::Pair;
using testing::UnorderedElementsAre;

/// Devices that exist only as descriptions. With none, its driver is broken.
class Described : public TransportPlugin {
 public:
  Described(std::string scheme, std::vector<DeviceIdentity> devices)
      : scheme_(std::move(scheme)), devices_(std::move(devices)) {}

  std::string scheme() const override { return scheme_; }
  DLDeviceType deviceType() const override { return kDLTrn; }

  std::vector<TransportInfo> discover() override {
    if (devices_.empty()) throw std::runtime_error("the driver is broken");
    std::vector<TransportInfo> found(devices_.size());
    for (size_t i = 0; i < found.size(); ++i) {
      found[i] = {.uri = scheme_ + "://" + std::to_string(i), .scheme = scheme_, .identity = devices_[i]};
    }
    return found;
  }

  std::shared_ptr<Device> open(const TransportInfo& /*info*/, const std::shared_ptr<void>& /*context*/) override {
    throw std::logic_error("a description cannot be opened");
  }

 private:
  std::string scheme_;
  std::vector<DeviceIdentity> devices_;
};

/// Registers them under a new scheme, and gives its name.
std::string describe(const std::vector<DeviceIdentity>& devices) {
  static int schemes = 0;
  std::string scheme = "described" + std::to_string(++schemes);
  registerTransportPlugin(std::make_unique<Described>(scheme, devices));
  return scheme;
}

bool areSame(const DeviceIdentity& a, const DeviceIdentity& b) {
  const std::string first = describe({a}) + "://0";
  const std::string second = describe({b}) + "://0";
  EXPECT_EQ(isSamePhysicalDevice(first, second), isSamePhysicalDevice(second, first));
  return isSamePhysicalDevice(first, second);
}

TEST(Identity, TheStrongestIdentifierThatBothHaveDecides) {
  const DeviceIdentity card{{1}, {0, 1}, {1}, 1, 1};
  EXPECT_TRUE(areSame(card, {{1}, {0, 2}, {2}, 2, 2}));
  EXPECT_FALSE(areSame(card, {{2}, {0, 1}, {1}, 1, 1}));
  EXPECT_TRUE(areSame(card, {{}, {0, 1}, {2}, 2, 2}));
  EXPECT_FALSE(areSame(card, {{}, {0, 2}, {1}, 1, 1}));
  EXPECT_TRUE(areSame(card, {{}, {}, {1}, 2, 2}));
  EXPECT_FALSE(areSame(card, {{}, {}, {2}, 1, 1}));
  EXPECT_TRUE(areSame(card, {{}, {}, {}, 1, 1}));
  EXPECT_FALSE(areSame(card, {{}, {}, {}, 1, 2}));
  EXPECT_FALSE(areSame(card, {{}, {}, {}, 2, 1}));
}

TEST(Identity, ZerosAreNoIdentifier) {
  EXPECT_FALSE(areSame({}, {}));
  EXPECT_FALSE(areSame({.vendorId = 3}, {.vendorId = 3}));
  const std::string lone = describe({{}}) + "://0";
  EXPECT_THAT(getTransportUrisForDevice(lone), ElementsAre(lone));
  EXPECT_THAT(getTransportUrisForDevice("shm://"), ElementsAre("cpu://", "shm://"));
}

TEST(Identity, TwoIdenticalCardsAreNeverTakenForOne) {
  const DeviceIdentity model{.vendorId = 4, .deviceId = 4};
  const std::string seesOne = describe({model});
  const std::string seesAnother = describe({model});
  const std::string seesBoth = describe({model, model});
  EXPECT_FALSE(isSamePhysicalDevice(seesBoth + "://0", seesBoth + "://1"));
  EXPECT_FALSE(isSamePhysicalDevice(seesOne + "://0", seesBoth + "://0"));
  EXPECT_FALSE(isSamePhysicalDevice(seesOne + "://0", seesAnother + "://0"));
}

TEST(Identity, PathsFollowTheCardsAndNotTheirNumbers) {
  const auto card = [](uint8_t uuid) { return DeviceIdentity{.uuid = {uuid}, .vendorId = 5, .deviceId = 5}; };
  const std::string cuda = describe({card(10), card(11), card(12)});
  const std::string vulkan = describe({card(11), card(10)});
  EXPECT_THAT(getTransportUrisForDevice(cuda + "://0"), UnorderedElementsAre(cuda + "://0", vulkan + "://1"));
  EXPECT_THAT(getInteropPaths(cuda + "://0"), IsEmpty());

  declareSchemeInterop("Bridge", vulkan, cuda, true);
  EXPECT_THAT(getInteropPaths(cuda + "://0"), ElementsAre(Pair(vulkan + "://1", "Bridge")));
  EXPECT_THAT(getInteropPaths(vulkan + "://0"), ElementsAre(Pair(cuda + "://1", "Bridge")));
  EXPECT_EQ(getTransportsForScheme(cuda).size(), 3U);
  EXPECT_EQ(getTransportsForScheme(cuda, vulkan).size(), 2U);
  declareSchemeInterop("Bridge", cuda, vulkan, false);
  EXPECT_EQ(getInteropPaths(cuda + "://2").size(), 2U);

  declareSchemeInterop("Tunnel", vulkan, cuda, true);
  EXPECT_THAT(getInteropPaths(cuda + "://0"),
              UnorderedElementsAre(Pair(vulkan + "://0", "Bridge"), Pair(vulkan + "://1", "Bridge"),
                                   Pair(vulkan + "://1", "Tunnel")));
  EXPECT_EQ(getInteropPaths(cuda + "://2").size(), 2U) << "a stricter back end takes no path away";
}

TEST(Transports, ABrokenDriverRemovesOnlyItsScheme) {
  const std::string broken = describe({});
  EXPECT_EQ(getAbsentSchemes().at(broken), "the driver is broken");
  EXPECT_THAT(getAvailableSchemes(), AllOf(testing::Contains("cpu"), testing::Not(testing::Contains(broken))));
  EXPECT_THAT(errorOf(ErrorCode::kDevice, [&] { openDevice(broken + "://0"); }), HasSubstr("(the driver is broken)"));
  errorOf(ErrorCode::kAlreadyExists,
          [&] { registerTransportPlugin(std::make_unique<Described>("cpu", std::vector<DeviceIdentity>())); });
}

TEST(Transports, ABadUriGivesAQueryNothingAndTheRestAList) {
  EXPECT_EQ(getUriScheme("tpu://0-1"), "tpu");
  for (const std::string bad : {"", "cpu", "://0", "a b://0", "tpu://0", "cpu://7"}) {
    EXPECT_EQ(getUriScheme(bad).has_value(), bad == "tpu://0" || bad == "cpu://7");
    EXPECT_FALSE(isValidTransportUri(bad) || isSamePhysicalDevice(bad, bad) ||
                 isZeroCopySupport(bad, "NonMaxSuppression"));
    EXPECT_EQ(getBackendForUri(bad).has_value(), bad == "cpu://7") << "it goes by the scheme";
    EXPECT_TRUE(getTransportUrisForDevice(bad).empty() && getInteropPaths(bad).empty() &&
                getPluginsSupportingUri(bad).empty() && getPluginSupportForUri(bad).empty());
    const std::vector<std::function<void()>> calls{[&] { Tensor::empty(DataType::kUInt8, {1}, bad); },
                                                   [&] { floats({1}).to(bad); },
                                                   [&] { createNativeContext(bad, NativeHandleType::Other); },
                                                   [&] { setNativeContext(bad, NativeHandleType::Other, nullptr); },
                                                   [&] { clearNativeContext(bad, NativeHandleType::Other); },
                                                   [&] { nativeContextMutex(bad); },
                                                   [&] { nativeSubmissionMutex(bad); }};
    for (const auto& call : calls) EXPECT_THAT(errorOf(ErrorCode::kDevice, call), HasSubstr("this machine has cpu://"));
  }
  errorOf(ErrorCode::kDevice, [] { declareSupportForUri("id", "nonsense"); });
  EXPECT_THAT(getTransportsForScheme("tpu"), IsEmpty());
}

TEST(Transports, PluginsDeclareTheUrisThatTheySupport) {
  const std::string scheme = describe({{}, {}});
  declareSupportForUri("acme", scheme + "://*", "Acme's codec", false, PluginKind::Decoder);
  declareSupportForUri("acme", scheme + "://1", "", true, PluginKind::Decoder);
  declareSupportForUri("acme", scheme + "://0", "", false, PluginKind::Encoder);
  EXPECT_THAT(getPluginsSupportingUri(scheme + "://0"), ElementsAre("acme"));
  EXPECT_THAT(getPluginSupportForUri(scheme + "://0"),
              ElementsAre(PluginSupport{"acme", PluginKind::Decoder, "Acme's codec", false},
                          PluginSupport{"acme", PluginKind::Encoder, "", false}));
  EXPECT_FALSE(isZeroCopySupport(scheme + "://0", "acme"));
  EXPECT_TRUE(isZeroCopySupport(scheme + "://1", "acme"));
  EXPECT_EQ(getPluginDescription("acme"), "Acme's codec");
  EXPECT_EQ(getPluginDescription("nobody"), "");

  EXPECT_THAT(getPluginsSupportingUri("shm://"),
              testing::IsSupersetOf({"NonMaxSuppression", "ferrule::Letterbox", "ferrule::onnxruntime"}));
  auto* handle = PluginRegistry::global().loadLibrary(library("zoo").c_str());
  EXPECT_TRUE(isZeroCopySupport("cpu://", "zoo::Iota"));
  PluginRegistry::global().deregisterLibrary(handle);
  EXPECT_FALSE(isZeroCopySupport("cpu://", "zoo::Iota"));
}

TEST(Transports, LibrariesThatWereLoadedApartShareTheMutexes) {
  const auto waitsFor = [](auto& mutex, const std::function<void()>& work) {
    std::unique_lock lock(mutex);
    auto done = std::async(std::launch::async, work);
    const bool hasWaited = done.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout;
    lock.unlock();
    done.get();
    return hasWaited;
  };
  const auto upload = [] { floats({1}).copyTo("example://0"); };
  EXPECT_TRUE(waitsFor(nativeSubmissionMutex("example://0"), upload));
  EXPECT_TRUE(waitsFor(nativeContextMutex("example://0"), upload));
  const Engine engine =
      buildGraph("(float[N] x) => (float[N] y) { y = zoo.Increment(x) }", {.targets = {"example://0"}});
  EXPECT_TRUE(waitsFor(nativeContextMutex("example://0"), [&] { engine.run({{"x", floats({1})}}); }));
}

using NativeContexts = OnEachDevice;
RUN_ON_SCHEMES(NativeContexts, "opencl", "cuda", "vulkan");

TEST_P(NativeContexts, AreOnePerDeviceAndNameIt) {
  using enum NativeHandleType;
  const auto [deviceType, contextType] = GetParam() == "opencl" ? std::pair(OpenCLDevice, OpenCLContext)
                                         : GetParam() == "cuda" ? std::pair(CudaDevice, CudaContext)
                                                                : std::pair(VulkanPhysicalDevice, VulkanDevice);
  const std::shared_ptr<void> context = createNativeContext(uri, contextType);
  EXPECT_EQ(createNativeContext(uri, contextType), context);
  EXPECT_EQ(identifyDevice(createNativeContext(uri, deviceType).get(), deviceType), uri);
  EXPECT_EQ(identifyDevice(context.get(), contextType),
            contextType == VulkanDevice ? std::nullopt : std::optional(uri));
  EXPECT_EQ(identifyDevice(nullptr, contextType), std::nullopt);
  errorOf(ErrorCode::kInvalidArgument, [&] { createNativeContext(uri, Other); });

  const Tensor earlier = floats({1}).copyTo(uri);
  bool isReleased = false;
  setNativeContext(uri, contextType, {context.get(), [&](void* /*kept*/) { isReleased = true; }});
  std::optional<Tensor> later = earlier.to(uri);
  clearNativeContext(uri, contextType);
  EXPECT_FALSE(isReleased);
  EXPECT_THAT(valuesOf(*later), ElementsAre(1));
  later.reset();
  EXPECT_TRUE(isReleased);
}

TEST(NativeHandles, AnEngineRunsInTheApplicationsOpenCLContextOnItsBuffersAndQueue) {
  std::string uri;
  if (findDevice("opencl", uri); uri.empty()) return;
  const SharedObject loader = SharedObject::driver("libOpenCL.so.1");
  FERRULE_IMPORT(loader, clCreateContext);
  FERRULE_IMPORT(loader, clCreateCommandQueue);
  FERRULE_IMPORT(loader, clCreateBuffer);
  FERRULE_IMPORT(loader, clEnqueueReadBuffer);
  FERRULE_IMPORT(loader, clReleaseContext);
  FERRULE_IMPORT(loader, clReleaseCommandQueue);
  FERRULE_IMPORT(loader, clReleaseMemObject);
  auto* device = static_cast<cl_device_id>(createNativeContext(uri, NativeHandleType::OpenCLDevice).get());
  std::shared_ptr<_cl_context> context(clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr),
                                       clReleaseContext);
  const std::shared_ptr<_cl_command_queue> queue(clCreateCommandQueue(context.get(), device, 0, nullptr),
                                                 clReleaseCommandQueue);
  EXPECT_EQ(identifyDevice(context.get(), NativeHandleType::OpenCLContext), uri);

  const auto run = [&] {
    cl_mem buffer = clCreateBuffer(context.get(), CL_MEM_READ_WRITE, sizeof(float), nullptr, nullptr);
    const Tensor y = Tensor::wrap(uri, buffer, DataType::kFloat32, {1}, [=] { clReleaseMemObject(buffer); });
    Context runs = buildGraph("(float[N] x) => (float[N] y) { y = c.AddBias(x) }", {.targets = {uri}}).context();
    runs.run({{"x", floats({4}).copyTo(uri)}}, {{"y", y}}, queue.get());
    float result = 0;
    clEnqueueReadBuffer(queue.get(), buffer, CL_TRUE, 0, sizeof result, &result, 0, nullptr, nullptr);
    return result;
  };
  EXPECT_THAT(errorOf(ErrorCode::kInvalidArgument, run), HasSubstr("in the context of " + uri));
  setNativeContext(uri, NativeHandleType::OpenCLContext, context);
  EXPECT_EQ(run(), 5);
  clearNativeContext(uri, NativeHandleType::OpenCLContext);
  EXPECT_EQ(context.use_count(), 1);
}

TEST(NativeHandles, AVulkanDeviceOfAnotherInstanceIsIdentified) {
  std::string uri;
  if (findDevice("vulkan", uri); uri.empty()) return;
  const SharedObject loader = SharedObject::driver("libvulkan.so.1");
  FERRULE_IMPORT(loader, vkCreateInstance);
  FERRULE_IMPORT(loader, vkEnumeratePhysicalDevices);
  FERRULE_IMPORT(loader, vkDestroyInstance);
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_1};
  const VkInstanceCreateInfo info{VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, nullptr, 0, &application};
  VkInstance instance = nullptr;
  ASSERT_EQ(vkCreateInstance(&info, nullptr, &instance), VK_SUCCESS);
  uint32_t count = 1;
  VkPhysicalDevice device = nullptr;
  vkEnumeratePhysicalDevices(instance, &count, &device);
  EXPECT_EQ(identifyDevice(device, NativeHandleType::VulkanPhysicalDevice), uri);
  vkDestroyInstance(instance, nullptr);
}

TEST(SharedTensors, AnotherProcessWritesWhatThisOneReads) {
  std::array<int, 2> sockets{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.data()), 0);
  const Tensor tensor = floats({1, 2, 3}).copyTo("shm://");
  const pid_t child = fork();
  if (child == 0) {
    receiveTensor(sockets[1]).data<float>()[1] = 20;
    _exit(0);
  }
  close(sockets[1]);
  const uint64_t before = bytesCopied();
  sendTensor(sockets[0], tensor.to("cpu://"));
  EXPECT_THAT(errorOf(ErrorCode::kIo, [&] { receiveTensor(sockets[0]); }), HasSubstr("the other process has gone"));
  waitpid(child, nullptr, 0);
  EXPECT_EQ(tensor.data<float>()[1], 20);
  EXPECT_EQ(bytesCopied(), before);
  EXPECT_THAT(errorOf(ErrorCode::kIo, [&] { sendTensor(sockets[0], tensor); }),
              HasSubstr("the other process has gone"));
  EXPECT_THAT(errorOf(ErrorCode::kInvalidArgument, [&] { sendTensor(sockets[0], floats({1})); }),
              HasSubstr("allocated on shm://"));
  close(sockets[0]);
}

TEST(SharedTensors, ADamagedLayoutIsRefusedOrStaysWithinTheMemory) {
  const Tensor tensor = tensorOf<float>({1, 2, 3, 4, 5, 6}, {2, 3}).copyTo("shm://");
  const SharedTensor shared = exportShared(tensor);
  int refused = 0;
  for (size_t bit = 0; bit < shared.layout.size() * 8; ++bit) {
    std::string layout = shared.layout;
    layout[bit / 8] ^= 1 << bit % 8;
    try {
      const Tensor received = importShared(dup(shared.descriptor), layout);
      EXPECT_LE(received.copyTo("cpu://").count(), 24U);
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 300);
  close(shared.descriptor);
  EXPECT_THAT(errorOf(ErrorCode::kInvalidArgument, [&] { importShared(dup(STDERR_FILENO), shared.layout); }),
              HasSubstr("no sealed"));
}

}  // namespace
}  // namespace ferrule::test
