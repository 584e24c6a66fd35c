/// Memory runs out at each allocation in turn.
#include <ferrule/log.hpp>
#include <ferrule/transport.hpp>

#include <new>
#include <optional>

#include "support.hpp"

namespace ferrule::test {
namespace {

constexpr const char* kOwnNodes = "(float[N] x) => (float[K] y) { t = c.AddBias(x) y = zoo.Positives(t) }";
constexpr const char* kWithDelegate = "(float[N] x) => (float[N] y) { t = zoo.Increment(x) y = Abs(t) }";

/// Calls `step` with its first allocation failing, then its second, and so on; and again with all later ones failing
/// too. `before` and `after` have all the memory that they want.
void atEachAllocation(const std::function<void()>& before, const std::function<void()>& step,
                      const std::function<void()>& after) {
  setLogger([](LogLevel /*level*/, std::string_view /*message*/) {});
  int failures = 0;
  for (const bool lasts : {false, true}) {
    bool wasShort = true;
    for (size_t granted = 0; wasShort && !testing::Test::HasFailure(); ++granted) {
      SCOPED_TRACE(testing::Message() << "after " << granted << " allocations");
      before();
      {
        const Shortage shortage(granted, lasts);
        try {
          step();
        } catch (const std::bad_alloc&) {
          ++failures;
        } catch (const Error& error) {
          // It has crossed a plugin's boundary as text.
          EXPECT_THAT(error.what(), testing::ContainsRegex("bad_alloc|no resource"));
        }
        wasShort = shortage.wasReached();
        granted = shortage.made();
      }
      after();
    }
  }
  EXPECT_GT(failures, 0);
}

void expectRight(const NamedTensors& results) {
  EXPECT_THAT(valuesOf(results.get("y")), ElementsAre(1, 2, 3));
}

struct Case {
  const char* name;
  const char* graph;
  const char* scheme;
};

class Shortages : public testing::TestWithParam<Case> {
 protected:
  void SetUp() override {
    findDevice(GetParam().scheme, options.device);
    if (IsSkipped()) return;
    for (const char* name : {"plain", "zoo"}) registry.loadLibraryOrThrow(library(name));
    built = buildGraph(GetParam().graph, {.runtime = options.runtime, .targets = {options.device}});
  }

  PluginRegistry registry;
  LoadOptions options{{.threads = 1, .registry = &registry}};
  std::optional<Engine> built;
  NamedTensors inputs{{"x", floats({0, 1, 2})}};
};

TEST_P(Shortages, InALoadLeaveTheNextOneWorking) {
  std::optional<Engine> loaded;
  atEachAllocation([&] { loaded.reset(); }, [&] { loaded = load(built->bytes(), options); },
                   [&] { loaded ? expectRight(loaded->run(inputs)) : void(); });
  EXPECT_TRUE(loaded);
}

TEST_P(Shortages, InARunLeaveItsContextWorking) {
  std::optional<Context> context;
  NamedTensors results;
  atEachAllocation([&] { context = built->context(), results.clear(); }, [&] { results = context->run(inputs); },
                   [&] { expectRight(results.empty() ? context->run(inputs) : results); });
}

TEST_P(Shortages, InMakingAndDroppingAContextLeaveTheEngineWorking) {
  atEachAllocation([] {}, [&] { built->context(); }, [] {});
  expectRight(built->run(inputs));
}

INSTANTIATE_TEST_SUITE_P(, Shortages,
                         testing::Values(Case{"cpu", kOwnNodes, "cpu"}, Case{"delegate", kWithDelegate, "cpu"},
                                         Case{"opencl", kOwnNodes, "opencl"}, Case{"cuda", kOwnNodes, "cuda"}),
                         [](const auto& test) { return test.param.name; });

TEST(Shortage, InLoadingALibraryLeavesNothingMappedOrOpen) {
  const Engine built = buildGraph("(float[N] x) => (float[N] y) { y = c.AddBias(x) }", {.embedPlugins = true});
  const LoadOptions options{.runtime = {.plugins = {library("plain_v2")}}, .allowCode = true};
  const size_t descriptors = descriptorCount();
  atEachAllocation([] {}, [&] { load(built.bytes(), options); }, [] {});
  EXPECT_FALSE(isMapped("libplain_v2.so") || isMapped("memfd:ferrule-plugin"));
  EXPECT_EQ(descriptorCount(), descriptors);
}

TEST(Shortage, InASaveLeavesTheEarlierFile) {
  const Engine built = buildGraph(kOwnNodes);
  const TemporaryFolder folder;
  const auto path = folder.path / "e.fer";
  const size_t descriptors = descriptorCount();
  built.save(path);
  atEachAllocation([] {}, [&] { built.save(path); },
                   [&] {
                     EXPECT_EQ(entryCount(folder.path), 1U);
                     EXPECT_EQ(file_size(path), built.bytes().size());
                   });
  EXPECT_EQ(descriptorCount(), descriptors);
}

TEST(Shortage, InDiscoveryDoesNotLoseTheScheme) {
  struct Late : transport::TransportPlugin {
    std::string scheme() const override { return "late"; }
    DLDeviceType deviceType() const override { return kDLTrn; }
    std::vector<transport::TransportInfo> discover() override {
      if (!std::exchange(hasFailed, true)) throw std::bad_alloc();
      throw 7;  // NOLINT(bugprone-std-exception-baseclass): as a careless plugin may.
    }
    std::shared_ptr<transport::Device> open(const transport::TransportInfo& /*info*/,
                                            const std::shared_ptr<void>& /*context*/) override {
      return nullptr;
    }

    bool hasFailed = false;
  };
  transport::registerTransportPlugin(std::make_unique<Late>());
  EXPECT_THROW(transport::getTransportsForScheme("late"), std::bad_alloc);
  EXPECT_THAT(transport::getAbsentSchemes().at("late"), HasSubstr("no std::exception"));
}

}  // namespace
}  // namespace ferrule::test
