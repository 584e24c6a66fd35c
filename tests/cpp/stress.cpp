/// Threads look up, register, load, unload, and acquire and release resources while engines run. Meant for
/// ThreadSanitizer. Its arguments are the folder of the test plugins, and an engine of y = Increment(AddBias(x)).
#include <ferrule/engine.hpp>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <functional>
#include <thread>
#include <vector>

namespace {

using namespace ferrule;

constexpr int kRounds = 300;

std::atomic<int> failures = 0;
std::atomic<int> liveResources = 0;

void expect(bool holds, const char* what) {
  if (!holds && failures++ < 10) std::fprintf(stderr, "failed: %s\n", what);
}

struct Resource : PluginResource {
  PluginResource* clone() const override {
    expect(++liveResources == 1, "a key has one clone at a time");
    return new Resource;
  }

  int32_t release() override { return --liveResources; }
};

void runOnce(const Engine& engine) {
  const std::vector<float> x(64, 1);
  const Tensor y = engine.run({{"x", Tensor(x.data(), {64})}}).get("y");
  expect(std::ranges::count(std::span(y.data<float>(), y.count()), 3.0F) == 64, "an engine's result is right");
}

void stress(const std::filesystem::path& folder, const std::filesystem::path& engineFile) {
  ErrorLog first;
  ErrorLog second;
  PluginRegistry registry;
  registry.loadLibraryOrThrow(folder / "libzoo.so");
  const LoadOptions shared{.runtime = {.threads = 3, .registry = &registry}};
  auto* const handle = registry.loadLibraryOrThrow(folder / "libplain.so");
  const Engine engine = load(engineFile, shared);
  registry.deregisterLibrary(handle);
  FerruleCreator extra = *registry.getCreator("Take", "1", "zoo")->abi;
  extra.name = "Extra";

  const auto lookUp = [&] {
    expect(registry.getCreator("Take", "1", "zoo") != nullptr, "a creator that stays is always found");
    if (const auto found = registry.getCreator("AddBias", "1", "c")) {
      std::this_thread::yield();
      expect(found->abi->name[0] == 'A', "a handle keeps its library mapped");
    }
    const auto all = registry.getAllCreators();
    expect(std::ranges::all_of(all, [](const auto& each) { return each->name == each->abi->name; }),
           "a snapshot stays valid");
  };
  const auto loadAndUnload = [&] {
    auto* const loaded = registry.loadLibrary((folder / "libplain.so").c_str());
    std::this_thread::yield();
    if (loaded != nullptr) registry.deregisterLibrary(loaded);
  };
  const auto loadEngine = [&] {
    try {
      runOnce(load(engineFile, shared));
    } catch (const Error& error) {
      expect(std::strstr(error.what(), "which is not registered") != nullptr, error.what());
    }
  };
  const auto useResources = [&] {
    const Resource resource;
    expect(registry.acquirePluginResource("stress", &resource) != nullptr, "acquiring works");
    std::this_thread::yield();
    expect(registry.releasePluginResource("stress") == 0, "releasing works");
  };
  const std::vector<std::function<void()>> jobs{
      lookUp,
      lookUp,
      loadAndUnload,
      loadAndUnload,
      loadEngine,
      useResources,
      useResources,
      [&] { runOnce(engine); },
      [&] { runOnce(engine); },
      [&] { runOnce(load(engineFile, {.runtime = {.registry = &registry}, .allowCode = true})); },
      [&] { expect(registry.registerCreator(extra, "x") && registry.deregisterCreator(extra), "registering works"); },
      [&] {
        for (ErrorLog* recorder : {&first, &second, static_cast<ErrorLog*>(nullptr)}) {
          registry.setErrorRecorder(recorder);
          std::this_thread::yield();
        }
      }};

  // Every thread goes on until the slowest has done its rounds, so that all of them overlap throughout.
  std::atomic<size_t> unfinished = jobs.size();
  std::vector<std::jthread> threads;
  threads.reserve(jobs.size());
  for (const auto& job : jobs) {
    threads.emplace_back([&] {
      for (int round = 1; unfinished > 0; ++round) {
        job();
        if (round == kRounds) --unfinished;
        std::this_thread::yield();
      }
    });
  }
  threads.clear();
  expect(liveResources == 0 && first.refCount() == 0 && second.refCount() == 0, "everything is given back");
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) return 2;
  stress(argv[1], argv[2]);
  std::printf("%d failures\n", failures.load());
  return failures == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
