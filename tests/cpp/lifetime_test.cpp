/// Libraries and memory over an engine's life.
#include <unistd.h>
#include <ferrule/transport.hpp>

#include "support.hpp"

namespace ferrule::test {
namespace {

constexpr const char* kAddOne = "(float[N] x) => (float[N] y) { y = c.AddBias(x) }";

float runOnZero(const Engine& engine) {
  return valuesOf(engine.run({{"x", floats({0})}}).get("y")).at(0);
}

TEST(Lifetime, UnloadingUnderAnEngineKeepsItAlive) {
  PluginRegistry registry;
  auto* handle = registry.loadLibrary(library("zoo").c_str());
  std::optional<Context> context =
      buildGraph("(float[N] x) => (float[N] y) { t = zoo.Faulty<mistake = \"task\">(x) y = Neg(t) }",
                 {.runtime = {.registry = &registry}})
          .context();
  registry.deregisterLibrary(handle);
  EXPECT_THAT(errorOf(ErrorCode::kPlugin, [&] { context->run({{"x", floats({1})}}); }), HasSubstr("failed in task"));
  EXPECT_TRUE(isMapped("libzoo.so"));
  context.reset();
  EXPECT_FALSE(isMapped("libzoo.so"));
}

TEST(Lifetime, AResultOutlivesItsEngine) {
  const Tensor y = buildGraph("(float[N] x) => (float[N] y) { y = Neg(x) }").run({{"x", floats({1, 2})}}).get("y");
  EXPECT_THAT(valuesOf(y), ElementsAre(-1, -2));
}

TEST(Lifetime, EnginesCarryDifferentBuildsOfOneLibraryInOneProcess) {
  const auto embedded = [](const char* name) {
    const Engine built = buildGraph(kAddOne, {.runtime = {.plugins = {library(name)}}, .embedPlugins = true});
    return load(built.bytes(), {.allowCode = true});
  };
  {
    const std::vector engines{embedded("plain"), embedded("plain_rebuilt"), embedded("plain")};
    EXPECT_EQ(runOnZero(engines[0]), 1);
    EXPECT_EQ(runOnZero(engines[1]), 101);
    EXPECT_EQ(runOnZero(engines[2]), 1);
    EXPECT_TRUE(isMapped("memfd:ferrule-plugin"));
  }
  EXPECT_FALSE(isMapped("memfd:ferrule-plugin"));
}

TEST(Lifetime, AnEmbeddedLibraryRunsOnlyIfAllowed) {
  const Engine built = buildGraph(kAddOne, {.embedPlugins = true});
  EXPECT_THAT(errorOf(ErrorCode::kCodeNotAllowed, [&] { load(built.bytes()); }), HasSubstr("--allow-code"));
  EXPECT_EQ(runOnZero(load(built.bytes(), {.runtime = {.plugins = {library("plain_rebuilt")}}})), 101);
  EXPECT_FALSE(isMapped("memfd:ferrule-plugin"));
}

TEST(Lifetime, ALibraryThatWasRebuiltAtTheSamePathIsTheNewOne) {
  const auto path = std::filesystem::path(testing::TempDir()) / ("libsame" + std::to_string(getpid()) + ".so");
  const auto buildWith = [&](const char* name) {
    std::filesystem::remove(path);
    std::filesystem::copy_file(library(name), path);
    return buildGraph(kAddOne, {.runtime = {.plugins = {path}}});
  };
  const Engine before = buildWith("plain");
  EXPECT_EQ(runOnZero(buildWith("plain_rebuilt")), 101);
  EXPECT_EQ(runOnZero(before), 1);
  std::filesystem::remove(path);
}

TEST(Lifetime, ARunAtASeenShapeWithItsBuffersAllocatesNothing) {
  Context context =
      buildGraph(R"((float[1, N, 4] boxes, float[1, 2, N] scores) => (int64[K, 3] kept, float[1, 2, N] more)
    <int64 most = {5}> { t = c.AddBias(scores) more = zoo.Increment(t) kept = NonMaxSuppression(boxes, t, most) })")
          .context();
  const auto tensorsAt = [](int64_t count) {
    return std::vector{tensorOf(std::vector<float>(count * 4), {1, count, 4}),
                       tensorOf(std::vector<float>(count * 2), {1, 2, count}), Tensor::empty(DataType::kInt64, {10, 3}),
                       Tensor::empty(DataType::kFloat32, {1, 2, count})};
  };
  const std::vector cases{tensorsAt(30), tensorsAt(20000), tensorsAt(2)};
  std::vector<Tensor> results(2);
  const auto runAll = [&] {
    for (const auto& tensors : cases) context.run(std::span(tensors).first(2), std::span(tensors).last(2), results);
  };
  runAll();
  const size_t before = allocationCount();
  runAll();
  EXPECT_EQ(allocationCount(), before);
  EXPECT_EQ(results[0].shape(), (Shape{4, 3}));
}

}  // namespace
}  // namespace ferrule::test
