/// `fork`, interruptions and `exit`, while other threads work.
#include <sys/wait.h>
#include <unistd.h>
#include <ferrule/interrupt.hpp>
#include <ferrule/operator.hpp>

#include <atomic>
#include <optional>
#include <thread>

#include "support.hpp"

namespace ferrule::test {
namespace {

using namespace std::chrono_literals;

constexpr const char* kIncrement = "(float[N] x) => (float[N] y) { y = zoo.Increment(x) }";
constexpr const char* kIncrementAsGuest = "(float[N] x) => (float[N] y) { t = zoo.Increment(x) y = Abs(t) }";

bool increments(const Engine& engine) {
  return valuesOf(engine.run({{"x", floats({1, 2, 3})}}).get("y")) == std::vector<float>{2, 3, 4};
}

/// Whether `body` gives true in a child of `fork`, and in time.
bool holdsInChild(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(body() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

std::jthread repeating(const std::function<void()>& body) {
  return std::jthread([body](const std::stop_token& stop) {
    while (!stop.stop_requested()) body();
  });
}

TEST(Fork, AChildRunsWhatItsParentsOtherThreadsWereRunning) {
  if (kHasThreadSanitizer) GTEST_SKIP() << "ThreadSanitizer mistakes a child's threads for its parent's";
  const Engine own = buildGraph(kIncrement);
  const Engine delegated = buildGraph(kIncrementAsGuest);
  const Operator op("zoo::Increment", {}, {.runtime = {.plugins = {library("zoo")}}});
  const auto runOwn = [&] { return increments(own) && valuesOf(op({floats({1})})[0])[0] == 2; };
  ASSERT_TRUE(runOwn() && increments(delegated));
  const std::array others{repeating(runOwn), repeating([&] { increments(delegated); })};
  for (int i = 0; i < 60; ++i) ASSERT_TRUE(holdsInChild([&] { return runOwn() && increments(delegated); })) << i;
}

TEST(Fork, ADelegatedPartGetsNewThreadsAndCanBeDropped) {
  if (kHasThreadSanitizer) GTEST_SKIP() << "ThreadSanitizer mistakes a child's threads for its parent's";
  std::optional<Engine> engine = buildGraph(kIncrementAsGuest, {.runtime = {.threads = 3}});
  NamedTensors earlier = engine->run({{"x", floats({1})}});
  std::this_thread::sleep_for(100ms);  // Its threads go to sleep.
  const auto drop = [&] { return earlier.clear(), engine.reset(), true; };
  EXPECT_TRUE(holdsInChild(drop));
  EXPECT_TRUE(holdsInChild([&] {
    const auto run = [&] { return increments(*engine) && entryCount("/proc/self/task") >= 3; };
    return run() && holdsInChild(run) && drop();
  }));
  EXPECT_TRUE(increments(*engine));
}

TEST(Interrupter, EndsItsOwnThreadsWorkAtTheNextNode) {
  const Engine engine = buildGraph(kIncrement);
  Interrupter interrupter;
  {
    const Interrupter::Scope scope(interrupter);
    EXPECT_TRUE(increments(engine));
    interrupter.interrupt();
    EXPECT_THROW(increments(engine), Interrupted);
    EXPECT_THROW(buildGraph(kIncrement), Interrupted);
    std::jthread([&] { EXPECT_TRUE(increments(engine)); }).join();
  }
  EXPECT_TRUE(increments(engine));
  const Interrupter::Scope again(interrupter);
  EXPECT_TRUE(increments(engine));
}

TEST(Interrupter, EndsALoopInsideTheDelegate) {
  Context context = buildGraph(R"((int64 n, float[1] x) => (float[1] y) <bool yes = {1}> {
    y = Loop(n, yes, x) <body = turn (int64 i, bool go, float[1] a) => (bool on, float[1] b) {
      on = Identity(go)  b = Neg(a) }> })")
                        .context();
  const auto turn = [&](int64_t times) { return context.run({{"n", Tensor::scalar(times)}, {"x", floats({1})}}); };
  Interrupter interrupter;
  {
    const Interrupter::Scope scope(interrupter);
    const std::jthread user([&] { std::this_thread::sleep_for(20ms), interrupter.interrupt(); });
    EXPECT_THROW(turn(INT64_MAX), Interrupted);
  }
  const Interrupter::Scope again(interrupter);
  EXPECT_THAT(valuesOf(turn(3).get("y")), ElementsAre(-1));
}

TEST(Exit, WhileOtherThreadsLoadAndRunIsClean) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto workAndExit = [] {
    std::atomic<int> started = 0;
    for (const char* graph : {kIncrement, kIncrementAsGuest}) {
      const Engine engine = buildGraph(graph);
      const LoadOptions options{{.plugins = {library("zoo")}}};
      const auto forever = [&](const std::function<bool()>& body) {
        std::thread([body, &started] {
          for (int round = 0; body(); ++round) started += round == 0 ? 1 : 0;
          std::abort();
        }).detach();
      };
      forever([=] { return increments(engine); });
      forever([=] { return increments(load(engine.bytes(), options)); });
    }
    while (started < 4) std::this_thread::sleep_for(1ms);
    // The threads have time to meet whatever the exit handlers destroy: streams are flushed after those.
    const cookie_io_functions_t slow{.write = [](void*, const char*, size_t size) -> ssize_t {
      std::this_thread::sleep_for(200ms);
      return static_cast<ssize_t>(size);
    }};
    std::fputc('.', fopencookie(nullptr, "w", slow));
    std::exit(0);
  };
  EXPECT_EXIT(workAndExit(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace ferrule::test
