/// A plugin fails at each of its calls in turn.
#include <ferrule/log.hpp>
#include <ferrule/plugin.hpp>

#include <atomic>
#include <optional>
#include <set>

#include "support.hpp"

namespace ferrule::test {
namespace {

/// What the plugins below share with the test.
struct Script {
  std::atomic<int> callsLeft = -1;
  bool throwsOddly = false;
  std::atomic<const char*> failedIn = nullptr;
  std::atomic<int> alive = 0;  ///< Instances and resources.

  bool fails(const char* call) { return callsLeft-- == 0 && (failedIn = call) != nullptr; }

  void mayThrow(const char* call) {
    if (!fails(call)) return;
    if (throwsOddly) throw 7;  // NOLINT(bugprone-std-exception-baseclass): as a careless plugin may.
    throw std::runtime_error("it is planted");
  }
} script;

struct Alive {
  Alive() { ++script.alive; }
  ~Alive() { --script.alive; }
  Alive(const Alive&) = delete;
  Alive& operator=(const Alive&) = delete;
};

struct FlakyResource : PluginResource, Alive {
  PluginResource* clone() const override { return script.mayThrow("clone"), new FlakyResource; }
  int32_t release() override { return script.mayThrow("release"), 0; }
};

/// Doubles its input.
struct Flaky {
  static constexpr const char* kName = "zoo::Flaky";
  std::optional<Alive> alive;

  void fields(plugin::FieldList& /*field*/) { script.mayThrow("fields"); }
  void prepare(std::span<const plugin::TensorView> /*constants*/) { script.mayThrow("prepare"); }

  void setUp(const FerruleHost& host) {
    alive.emplace();
    const FlakyResource resource;
    if (host.acquireResource(&host, "flaky", &resource) == nullptr) throw std::runtime_error("it is planted");
    script.mayThrow("setUp");
  }

  void define(plugin::Definition& op) const {
    op.output("y", DataType::kFloat32, op.input("x", DataType::kFloat32).shape());
    script.mayThrow("define");
    op.native<&Flaky::run>();
  }

  void run(const plugin::Call& call) const {
    call.parallelFor(call.input(0).count(), [&](int64_t i, int /*worker*/) {
      script.mayThrow("task");
      call.output(0).data<float>()[i] = 2 * call.input(0).data<float>()[i];
    });
    script.mayThrow("run");
  }
};

/// The standard delegate, behind calls that may fail.
const FerruleCreator& flakyDelegate() {
  static const FerruleCreator* const kStandard =
      PluginRegistry::global().getAllCreators(CreatorKind::kDelegate)[0]->abi;
  static FerruleDelegate table = *kStandard->delegate;
  table.create = [](auto... args) -> FerruleStatus {
    if (script.fails("the delegate's create")) return "it is planted";
    const FerruleStatus status = kStandard->delegate->create(args...);
    script.alive += status == nullptr ? 1 : 0;
    return status;
  };
  table.destroy = [](void* instance) { --script.alive, kStandard->delegate->destroy(instance); };
  table.run = [](auto... args) -> FerruleStatus {
    const FerruleStatus status = kStandard->delegate->run(args...);
    return status == nullptr && script.fails("the delegate's run") ? "it is planted" : status;
  };
  static FerruleCreator creator = *kStandard;
  creator.delegate = &table;
  return creator;
}

/// Builds, loads and runs, with the first call failing, then the second, and so on. Gives the calls that failed.
std::set<std::string> failEachCall(const std::string& graph, bool throwsOddly) {
  setLogger([](LogLevel /*level*/, std::string_view /*message*/) {});
  script.callsLeft = -1;
  script.throwsOddly = throwsOddly;
  PluginRegistry registry;
  registry.registerCreator(plugin::creatorOf<Flaky>(), "zoo");
  registry.registerCreator(flakyDelegate(), flakyDelegate().nameSpace);
  const RuntimeOptions runtime{.threads = 2, .registry = &registry};
  const auto attempt = [](const auto& step) {
    try {
      return step();
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::ContainsRegex("it is planted|no std::exception")) << script.failedIn;
      return step();
    }
  };
  std::set<std::string> calls;
  for (int call = 0; call == 0 || script.failedIn != nullptr; ++call) {
    script.failedIn = nullptr;
    script.callsLeft = call;
    {
      const Engine built = attempt([&] { return buildGraph(graph, {.runtime = runtime}); });
      Context context = attempt([&] { return load(built.bytes(), {runtime}); }).context();
      const NamedTensors results = attempt([&] { return context.run({{"x", floats({1, 2})}}); });
      EXPECT_THAT(valuesOf(results.get("y")), ElementsAre(4, 8));
    }
    EXPECT_EQ(script.alive, 0) << script.failedIn;
    if (script.failedIn != nullptr) calls.insert(script.failedIn.load());
  }
  return calls;
}

TEST(PluginFaults, AtAnyCallAreErrorsAfterWhichTheSameStepWorks) {
  for (const bool throwsOddly : {false, true}) {
    EXPECT_THAT(failEachCall("(float[N] x) => (float[N] y) { t = zoo.Flaky(x) y = zoo.Flaky(t) }", throwsOddly),
                ElementsAre("clone", "define", "fields", "prepare", "release", "run", "setUp", "task"));
  }
}

/// Has the name of an operator that takes its second input as int64.
struct TakeFloats {
  static constexpr const char* kName = "zoo::Take";

  void prepare(std::span<const plugin::TensorView> /*constants*/) { ADD_FAILURE() << "it was prepared"; }

  void define(plugin::Definition& op) const {
    op.input("x", DataType::kFloat32);
    op.input("indices", DataType::kFloat32);
  }
};

TEST(PluginFaults, AnOperatorNeverPreparesAFilesConstantThatItRefuses) {
  const Engine built = buildGraph("(float[N] x) => (float[1] y) <int64[1] at = {0}> { y = zoo.Take(x, at) }");
  PluginRegistry registry;
  registry.registerCreator(plugin::creatorOf<TakeFloats>(), "zoo");
  EXPECT_THAT(errorOf(ErrorCode::kInvalidArgument, [&] { load(built.bytes(), {{.registry = &registry}}); }),
              HasSubstr("must be float32, but is int64"));
}

TEST(PluginFaults, InADelegateOrItsGuestAreTheSame) {
  EXPECT_THAT(failEachCall("(float[N] x) => (float[N] y) { t = zoo.Flaky(x) u = Shrink(t) y = Add(t, u) }", false),
              testing::IsSupersetOf({"prepare", "task", "the delegate's create", "the delegate's run"}));
}

}  // namespace
}  // namespace ferrule::test
