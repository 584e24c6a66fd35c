/// Times what Ferrule adds to a lookup, a call and a CUDA launch from C++. With the path of tvm_peer.cpp's library, it
/// times tvm-ffi too.
#include <cuda.h>
#include <sched.h>
#include <ferrule/operator.hpp>
#include <ferrule/shared_object.hpp>
#include <ferrule/transport.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <functional>
#include <optional>
#include <random>
#include <stdexcept>
#include <thread>

namespace {

using namespace ferrule;
using Clock = std::chrono::steady_clock;
using Names = std::vector<std::string>;
using Work = std::function<void()>;

/// Nanoseconds for each of the `count` things that `work` does: the median in the best of many short rounds.
double timeOf(size_t count, const Work& work, const Work& between = [] {}) {
  double best = 1e18;
  for (const auto end = Clock::now() + std::chrono::milliseconds(300); Clock::now() < end;) {
    std::array<double, 9> times{};
    for (double& time : times) {
      const auto start = Clock::now();
      work();
      time = std::chrono::duration<double, std::nano>(Clock::now() - start).count() / static_cast<double>(count);
      between();
    }
    std::ranges::sort(times);
    best = std::min(best, times[times.size() / 2]);
  }
  return best;
}

/// Runs `body` on a thread that keeps to one of this process's cores.
template <class Body>
std::jthread onCore(int index, Body body) {
  return std::jthread([index, body](const std::stop_token& stop) {
    cpu_set_t allowed{};
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (int core = 0, seen = 0; core < CPU_SETSIZE; ++core) {
      if (CPU_ISSET(core, &allowed) && seen++ != index) CPU_CLR(core, &allowed);
    }
    sched_setaffinity(0, sizeof allowed, &allowed);
    body(stop);
  });
}

/// The median while a second thread does the same, of the short spells in which that one was seen to run too.
double timeBesideAnother(size_t count, const Work& work) {
  constexpr size_t kRepeats = 20;
  alignas(128) std::atomic<size_t> done = 0;
  const std::jthread other = onCore(0, [&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++done) work();
  });
  std::vector<double> times;
  onCore(1, [&](const std::stop_token& /*stop*/) {
    for (const auto end = Clock::now() + std::chrono::seconds(10); times.size() < 2000 && Clock::now() < end;) {
      const size_t before = done;
      const auto start = Clock::now();
      for (size_t i = 0; i < kRepeats; ++i) work();
      const std::chrono::duration<double, std::nano> took = Clock::now() - start;
      if (2 * (done - before) >= kRepeats) times.push_back(took.count() / static_cast<double>(kRepeats * count));
    }
  }).join();
  std::ranges::sort(times);
  return times.empty() ? NAN : times[times.size() / 2];
}

void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

void timeLookups(const FerruleCreator& model, size_t count, const std::optional<SharedObject>& peer) {
  PluginRegistry registry;
  Names names(count);
  std::vector<FerruleCreator> creators(count, model);
  for (size_t i = 0; i < count; ++i) {
    names[i] = "Operator" + std::to_string(i);
    creators[i].name = names[i].c_str();
    registry.registerCreator(creators[i], "acme");
  }
  Names order = names;
  std::ranges::shuffle(order, std::mt19937(1));
  Names wanted;
  Names qualified;
  for (const std::string& name : order) {
    wanted.push_back(name);
    qualified.push_back("acme." + name);
  }
  // Each call goes on to the next names.
  constexpr size_t kBatch = 100;
  const auto next = [count](const Names& all) {
    thread_local size_t batches = 0;
    return std::span(all).subspan(batches++ * kBatch % count, kBatch);
  };
  const Work ours = [&] {
    size_t found = 0;
    for (const std::string& name : next(wanted)) found += registry.getCreator(name.c_str(), "1", "acme") ? 1 : 0;
    require(found == kBatch, "a creator is missing");
  };
  const Work theirs = [&, lookUp =
                              peer ? peer->require<size_t (*)(std::span<const std::string>)>("peerLookUp") : nullptr] {
    require(lookUp(next(qualified)) == kBatch, "a function is missing");
  };
  if (peer) peer->require<void (*)(const Names&)>("peerRegister")(qualified);
  for (const bool isShared : {false, true}) {
    const auto time = [&](const Work& work) {
      return isShared ? timeBesideAnother(kBatch, work) : timeOf(count, [&] {
        for (size_t i = 0; i < count; i += kBatch) work();
      });
    };
    const double took = time(ours);
    std::printf("| Among %zu%s | %.1f ns |", count, isShared ? ", from two threads" : "", took);
    const double peers = peer ? time(theirs) : 0;
    peer ? std::printf(" %.1f ns | %.1f |\n", peers, peers / took) : std::printf(" | |\n");
  }
}

void timeCalls(const CreatorHandle& creator, const std::optional<SharedObject>& peer) {
  constexpr int kCalls = 1000;
  std::array<float, 3> values{1, 2, 0};
  const std::array tensors{Tensor(&values[0], {1}), Tensor(&values[1], {1}), Tensor(&values[2], {1})};
  std::array views{tensors[0].dlpack(), tensors[1].dlpack(), tensors[2].dlpack()};
  const auto row = [&](const char* name, const Work& work) {
    values[2] = 0;
    std::printf("| %s | %.1f ns |\n", name, timeOf(kCalls, work));
    require(values[2] == 3, "a call gave a wrong result");
  };
  const auto repeated = [](auto call) {
    return [call] {
      for (int i = 0; i < kCalls; ++i) call();
    };
  };
  void (*volatile direct)(const DLTensor*) = [](const DLTensor* given) {
    *static_cast<float*>(given[2].data) = *static_cast<float*>(given[0].data) + *static_cast<float*>(given[1].data);
  };
  const Operator op(creator);
  const auto inputs = std::span(tensors).first(2);
  const auto outputs = std::span(tensors).last(1);
  std::vector<Tensor> results;
  std::printf("\n| A call from C++ | Time |\n|---|---|\n");
  row("Direct, through a pointer", repeated([&] { direct(views.data()); }));
  row("`Operator::runInto`", repeated([&] { op.runInto(inputs, outputs); }));
  std::array<float, 3> others{1, 2, 0};
  const std::array elsewhere{Tensor(&others[0], {1}), Tensor(&others[1], {1}), Tensor(&others[2], {1})};
  row("`Operator::runInto`, at other addresses each time", [&] {
    for (int i = 0; i < kCalls / 2; ++i) {
      op.runInto(std::span(elsewhere).first(2), std::span(elsewhere).last(1));
      op.runInto(inputs, outputs);
    }
  });
  row("`Operator::run`", repeated([&] { op.run(inputs, outputs, results); }));
  if (peer)
    row("tvm-ffi, which checks no tensor",
        [&] { peer->require<void (*)(DLTensor*, int)>("peerCall")(views.data(), kCalls); });
}

/// The time that the host takes to enqueue a launch. The device is waited for between batches, off the clock.
void timeLaunches(const CreatorHandle& creator, const std::string& uri) {
  constexpr int kLaunches = 200;
  constexpr const char* kPtx = R"(.version 7.0
    .target sm_75
    .address_size 64
    .visible .entry addFirst(.param .u64 a, .param .u64 b, .param .u64 c) { ret; })";
  const SharedObject driver = SharedObject::driver("libcuda.so.1");
  FERRULE_IMPORT(driver, cuCtxPushCurrent);
  FERRULE_IMPORT(driver, cuLaunchKernel);
  FERRULE_IMPORT(driver, cuModuleGetFunction);
  FERRULE_IMPORT(driver, cuModuleLoadDataEx);
  cuCtxPushCurrent(
      static_cast<CUcontext>(transport::createNativeContext(uri, transport::NativeHandleType::CudaContext).get()));
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  require(cuModuleLoadDataEx(&module, kPtx, 0, nullptr, nullptr) == CUDA_SUCCESS &&
              cuModuleGetFunction(&function, module, "addFirst") == CUDA_SUCCESS,
          "the driver refused the kernel");

  const auto onDevice = [&](float value) { return Tensor(&value, {1}).copyTo(uri); };
  const std::array owned{onDevice(1), onDevice(2), onDevice(0)};
  const std::array views{Tensor(owned[0].dlpack()), Tensor(owned[1].dlpack()), Tensor(owned[2].dlpack())};
  const auto addressOf = [&](size_t i) { return reinterpret_cast<CUdeviceptr>(owned[i].data()); };
  std::array addresses{addressOf(0), addressOf(1), addressOf(2)};
  std::array<void*, 3> params{&addresses[0], &addresses[1], &addresses[2]};
  const auto stream = transport::openDevice(uri)->createStream(nullptr);
  void* native = stream->native();
  const Operator op(creator);
  const auto time = [&](const auto& launch) {
    launch();
    const auto batch = [&] {
      for (int i = 0; i < kLaunches; ++i) launch();
    };
    return timeOf(kLaunches, batch, [&] { stream->synchronize(); });
  };
  const double bare = time(
      [&] { cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, static_cast<CUstream>(native), params.data(), nullptr); });
  std::printf(
      "\n| A launch from C++ on %s | Time | Over the driver's |\n|---|---|---|\n| `cuLaunchKernel` | %.0f ns | |\n",
      stream->device().info().name.c_str(), bare);
  for (const auto& [name, tensors] : {std::pair("the caller's memory", std::span(views)),
                                      std::pair("Ferrule's tensors, with an event", std::span(owned))}) {
    const double took = time([&] { op.runInto(tensors.first(2), tensors.last(1), native); });
    std::printf("| `Operator::runInto`, on %s | %.0f ns | %.0f ns |\n", name, took, took - bare);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const auto peer = argc > 1 ? std::optional(SharedObject::fromFile(argv[1])) : std::nullopt;
  PluginRegistry registry;
  registry.loadLibraryOrThrow(std::filesystem::read_symlink("/proc/self/exe").parent_path() / "../lib/libtiny.so");
  const CreatorHandle creator = registry.getCreator("AddFirst", "1", "bench");
  // The C library's atomic operations are cheaper in a process that has never had a second thread.
  std::thread([] {}).join();
  std::printf("| A lookup | `getCreator` | tvm-ffi's `GetGlobal` | Ratio |\n|---|---|---|---|\n");
  for (const size_t count : {100, 10000}) timeLookups(*creator->abi, count, peer);
  timeCalls(creator, peer);
  for (const auto& device : transport::getTransportsForScheme("cuda")) timeLaunches(creator, device.uri);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
