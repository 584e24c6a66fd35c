/// What every device must do alike.
#include <ferrule/transport.hpp>

#include <numeric>
#include <thread>

#include "support.hpp"

namespace ferrule::test {
namespace {

using Engines = OnEachDevice;
using DeviceEngines = OnEachDevice;
using StreamEngines = OnEachDevice;
RUN_ON_SCHEMES(Engines, "cpu", "opencl", "cuda", "example");
RUN_ON_SCHEMES(StreamEngines, "opencl", "cuda", "example");
RUN_ON_SCHEMES(DeviceEngines, "opencl", "cuda");

constexpr const char* kAddBias = "(float[N] x) => (float[N] y) { y = c.AddBias<bias = 2.0>(x) }";
constexpr const char* kAddTwo = "(float[N] x) => (float[N] y) { y = zoo.Increment<times = 2>(x) }";
constexpr const char* kMixed = R"((float[N] x) => (float[K] y, float[N] negated) {
  shifted = c.AddBias(x)
  negated = Neg(shifted)
  some = zoo.Positives(negated)
  more = zoo.Increment<times = 2>(some)
  y = Mul(more, more) })";
constexpr const char* kTake = "(float[N] x, int64[K] at) => (float[K] y) { y = zoo.Take(x, at) }";

TEST_P(Engines, RunAtAnyShapeAfterSavingAndLoading) {
  const Engine built = build(kAddBias);
  for (const bool allowCode : {false, true}) {
    const Engine engine = load(built.bytes(), {.runtime = {.plugins = {library("plain")}}, .allowCode = allowCode});
    EXPECT_EQ(engine.device(), uri);
    for (const int count : {3, 0, 1000, 64, 65}) {
      std::vector<float> x(count);
      std::vector<float> expected(count);
      std::iota(x.begin(), x.end(), 0);
      std::iota(expected.begin(), expected.end(), 2);
      EXPECT_EQ(valuesOf(engine.run({{"x", floats(x)}}).get("y")), expected);
    }
  }
}

TEST_P(Engines, MixOperatorsDelegatedNodesAndDataDependentShapes) {
  const Engine engine = build(kMixed);
  const NamedTensors first = engine.run({{"x", floats({-4, 5, -2, -1})}});
  const NamedTensors none = engine.run({{"x", floats({1, 2})}});
  EXPECT_EQ(first[0].first, "y");
  EXPECT_THAT(valuesOf(first.get("y")), ElementsAre(25, 9)) << "a later run leaves earlier results alone";
  EXPECT_THAT(valuesOf(first.get("negated")), ElementsAre(3, -6, 1, 0));
  EXPECT_EQ(none.get("y").shape(), Shape{0});
}

TEST_P(Engines, WorkInPlaceOnlyWhereNothingElseNeedsTheInput) {
  const Engine engine = build(R"((float[N] x) => (float[N] a, float[N] b, float[N] d) <float[2] k = {10, 20}> {
    a = zoo.Increment(x)
    t = c.AddBias(x)
    u = zoo.Increment(t)
    v = zoo.Increment(u)
    b = c.AddBias(t)
    w = zoo.Increment(k)
    d, prepared = zoo.AddSum(v, w) })");
  const Tensor x = floats({0, 1});
  for (int run = 0; run < 2; ++run) {
    const NamedTensors outputs = engine.run({{"x", x.copyTo(uri)}});
    EXPECT_THAT(valuesOf(outputs.get("a")), ElementsAre(1, 2));
    EXPECT_THAT(valuesOf(outputs.get("b")), ElementsAre(2, 3));
    EXPECT_THAT(valuesOf(outputs.get("d")), ElementsAre(35, 36));
  }
  engine.run({{"x", x}});
  EXPECT_THAT(valuesOf(x), ElementsAre(0, 1));
}

TEST_P(Engines, AChainTakesTurnsInTwoBuffers) {
  std::string nodes;
  for (int i = 0; i < 50; ++i) nodes += " t" + std::to_string(i + 1) + " = c.AddBias(t" + std::to_string(i) + ")";
  Context context = build("(float[1000] t0) => (float[1000] t50) {" + nodes + " }").context();
  EXPECT_EQ(valuesOf(context.run({{"t0", floats(std::vector<float>(1000))}}).get("t50")), std::vector<float>(1000, 50));
  EXPECT_GE(context.memoryBytes(), 2 * 4000U);
  // A device has its own copies of the input and the output too.
  EXPECT_LE(context.memoryBytes(), (GetParam() == "cpu" ? 2 : 4) * 4096U);
}

TEST_P(Engines, OutputsThatAreInputsConstantsOrTwiceListedAreCopies) {
  const Engine engine =
      build("(float[N] x) => (float[N] x, float[2] k, float[N] y, float[N] y) <float[2] k = {1, 2}> { y = Neg(x) }");
  const Tensor x = floats({3});
  for (const auto& [name, tensor] : engine.run({{"x", x}})) tensor.data<float>()[0] = 99;
  const NamedTensors outputs = engine.run({{"x", x}});
  EXPECT_THAT(valuesOf(outputs[0].second), ElementsAre(3));
  EXPECT_THAT(valuesOf(outputs[1].second), ElementsAre(1, 2));
  EXPECT_THAT(valuesOf(outputs[3].second), ElementsAre(-3));
  EXPECT_NE(outputs[2].second.data(), outputs[3].second.data());
}

TEST_P(Engines, ShapesFollowScalarsWhereverTheyAreMade) {
  const Engine engine = build(R"((int32 n, float[1] x) => (int64[N] given, int64[M] computed) {
    start = c.AddBias(x)
    given = zoo.Iota(n)
    twice = Add(n, n)
    computed = zoo.Iota(twice, start) })");
  for (const std::string& where : {std::string("cpu://"), uri}) {
    const NamedTensors outputs = engine.run({{"n", Tensor::scalar(2).copyTo(where)}, {"x", floats({4})}});
    EXPECT_THAT(valuesOf<int64_t>(outputs.get("given")), ElementsAre(0, 1));
    EXPECT_THAT(valuesOf<int64_t>(outputs.get("computed")), ElementsAre(5, 6, 7, 8));
  }
  EXPECT_EQ(engine.run({{"n", Tensor::scalar(0)}, {"x", floats({4})}}).get("computed").count(), 0U);
}

TEST_P(Engines, StridedInputsAreReadRightOnEitherSide) {
  const Engine engine = build(kAddBias);
  for (const std::string& where : {std::string("cpu://"), uri}) {
    const Tensor whole = floats({0, 1, 2, 3, 4, 5}).copyTo(where);
    int64_t count = 3;
    int64_t stride = -2;
    const Tensor backwards(
        {whole.data(), whole.device(), 1, toDLPack(whole.type()), &count, &stride, 5 * sizeof(float)});
    const Tensor tail({whole.data(), whole.device(), 1, toDLPack(whole.type()), &count, nullptr, 3 * sizeof(float)});
    EXPECT_THAT(valuesOf(engine.run({{"x", backwards}}).get("y")), ElementsAre(7, 5, 3));
    EXPECT_THAT(valuesOf(engine.run({{"x", tail}}).get("y")), ElementsAre(5, 6, 7));
  }
}

TEST_P(Engines, WriteIntoTheCallersBuffers) {
  Context context = build(kMixed).context();
  for (const std::string& where : {std::string("cpu://"), uri}) {
    const Tensor y = floats({0, 0, -1, -1}).copyTo(where);
    const Tensor negated = floats({0, 0, 0, 0}).copyTo(where);
    const NamedTensors outputs = context.run({{"x", floats({-4, 5, -2, -1})}}, {{"y", y}, {"negated", negated}});
    EXPECT_EQ(outputs.get("y").data(), y.data());
    EXPECT_EQ(outputs.get("y").shape(), Shape{2});
    EXPECT_THAT(valuesOf(y), ElementsAre(25, 9, -1, -1));
    EXPECT_THAT(valuesOf(negated), ElementsAre(3, -6, 1, 0));
  }
  const Tensor x = floats({-4, -4});
  const auto refusal = [&](const Tensor& y) {
    return errorOf(ErrorCode::kInvalidArgument, [&] { context.run({{"x", x}}, {{"y", y}}); });
  };
  EXPECT_THAT(refusal(floats({0})), HasSubstr("output \"y\" is [2], but its buffer is [1]"));
  EXPECT_THAT(refusal(Tensor::empty(DataType::kInt32, {2})), HasSubstr("is float32, but its buffer is int32"));
  EXPECT_THAT(refusal(x), HasSubstr("overlaps an input"));
}

TEST_P(Engines, AFaultIsRaisedOnceAndNamesItsNode) {
  Context context = build(kTake).context();
  const auto take = [&](int64_t at) {
    return context.run({{"x", floats({1, 2})}, {"at", tensorOf<int64_t>({0, at}, {2})}});
  };
  EXPECT_EQ(errorOf(ErrorCode::kInvalidArgument, [&] { take(7); }), "node \"y\" (zoo::Take): index 7 is out of range");
  EXPECT_THAT(valuesOf(take(1).get("y")), ElementsAre(1, 2));
}

TEST_P(Engines, ThreadsShareOneEngine) {
  const Engine engine = build(kMixed);
  std::vector<std::jthread> threads(4);
  for (size_t t = 0; t < threads.size(); ++t) {
    threads[t] = std::jthread([&engine, t] {
      for (size_t i = 0; i < 25; ++i) {
        const auto value = static_cast<float>(t + 1);
        const Tensor y = engine.run({{"x", floats(std::vector<float>(i, -1 - value))}}).get("y");
        EXPECT_EQ(valuesOf(y), std::vector<float>(i, (value + 2) * (value + 2)));
      }
    });
  }
}

TEST_P(Engines, TheSameModelGivesTheSameBytes) {
  const Engine first = build(kMixed);
  first.run({{"x", floats({-4, 5})}});
  const Engine second = build(kMixed);
  EXPECT_TRUE(std::ranges::equal(first.bytes(), second.bytes()));
}

TEST_P(StreamEngines, OutputsStayOnTheDeviceAndTheCallersStream) {
  const auto stream = transport::openDevice(uri)->createStream(nullptr);
  Context context = build(kAddTwo).context();
  const Tensor a = floats({1, 2}).copyTo(uri);
  const Tensor b = Tensor::empty(DataType::kFloat32, {2}, uri);
  for (int i = 0; i < 5; ++i) {
    context.run({{"x", a}}, {{"y", b}}, stream->native());
    context.run({{"x", b}}, {{"y", a}}, stream->native());
  }
  const Tensor last = context.run({{"x", a}}, {}, stream->native()).get("y");
  EXPECT_FALSE(last.onHost());
  EXPECT_THAT(valuesOf(last), ElementsAre(23, 24));
  context.synchronize();
}

TEST_P(StreamEngines, EventsOrderEnginesOnStreamsThatAreGoneByThen) {
  const Engine engine = build(kAddTwo);
  std::array contexts{engine.context(), engine.context()};
  Tensor x = floats({1, 2}).copyTo(uri);
  for (int i = 0; i < 10; ++i) {
    const auto stream = transport::openDevice(uri)->createStream(nullptr);
    x = contexts[i % 2].run({{"x", x}}, {}, stream->native()).get("y");
  }
  EXPECT_THAT(valuesOf(buildGraph(kAddTwo).run({{"x", x}}).get("y")), ElementsAre(23, 24));
}

TEST_P(StreamEngines, ABufferIsNotOverwrittenWhileAnotherStreamReadsIt) {
  const auto device = transport::openDevice(uri);
  const std::array streams{device->createStream(nullptr), device->createStream(nullptr)};
  const Engine engine = build("(float[N] x) => (float[N] y) { y = zoo.Increment(x) }");
  std::array contexts{engine.context(), engine.context()};
  const Tensor x = floats({1}).copyTo(uri);
  const Tensor other = floats({50}).copyTo(uri);
  const Tensor early = contexts[0].run({{"x", x}}, {}, streams[0]->native()).get("y");
  contexts[1].run({{"x", other}}, {{"y", x}}, streams[1]->native());
  EXPECT_THAT(valuesOf(x), ElementsAre(51));
  EXPECT_THAT(valuesOf(early), ElementsAre(2));
}

TEST_P(Engines, TakeAndFillTensorsOfEveryTransport) {
  Context context = build(kMixed).context();
  Context simple = build(kAddTwo).context();
  for (const transport::TransportInfo& where : transport::getAllTransports()) {
    if (where.scheme.starts_with("described")) continue;
    const Tensor x = floats({-4, 5, -2, -1}).copyTo(where.uri);
    const Tensor y = floats({0, 0, 0, 0}).copyTo(where.uri);
    EXPECT_THAT(valuesOf(context.run({{"x", x}}, {{"y", y}}).get("y")), ElementsAre(25, 9)) << where.uri;
    EXPECT_EQ(simple.run({{"x", x}}, {{"y", y}}).get("y").uri(), where.uri);
    EXPECT_THAT(valuesOf(y), ElementsAre(-2, 7, 0, 1)) << where.uri;
  }
}

TEST_P(Engines, CountTheBytesThatTheyCopy) {
  Context context =
      build("(float[N] x, int64[K] at) => (float[K] y) { t = zoo.Take(x, at)  u = Neg(t)  y = zoo.Take(u, at) }")
          .context();
  const Tensor x = floats({1, 2, 3}).copyTo("shm://");
  EXPECT_THAT(valuesOf(context.run({{"x", x}, {"at", tensorOf<int64_t>({1, 0}, {2})}}).get("y")), ElementsAre(-1, -2));
  const auto device = transport::openDevice(uri);
  const size_t inputsAndThreeResults = 3 * 4 + 2 * 8 + 3 * 2 * 4;
  EXPECT_EQ(context.bytesCopied(), device->isHost() || device->info().hasUnifiedMemory ? 0 : inputsAndThreeResults);
}

TEST_P(StreamEngines, AFaultOnAStreamWaitsForTheNextSynchronization) {
  const auto stream = transport::openDevice(uri)->createStream(nullptr);
  Context context = build(kTake).context();
  const Tensor x = floats({1, 2}).copyTo(uri);
  const Tensor bad = tensorOf<int64_t>({-3}, {1}).copyTo(uri);
  const Tensor good = tensorOf<int64_t>({1}, {1}).copyTo(uri);
  const Tensor y = Tensor::empty(DataType::kFloat32, {1}, uri);
  context.run({{"x", x}, {"at", bad}}, {{"y", y}}, stream->native());
  context.run({{"x", x}, {"at", good}}, {{"y", y}}, stream->native());
  EXPECT_THAT(errorOf(ErrorCode::kInvalidArgument, [&] { context.synchronize(); }),
              HasSubstr("index -3 is out of range"));
  context.synchronize();
  EXPECT_THAT(valuesOf(y), ElementsAre(2));
}

TEST_P(DeviceEngines, KernelsHaveSharedMemoryReductionsAndHalves) {
  for (const char* type : {"1", "10", "16"}) {
    const Engine engine = build(std::string("(float[N, M] x) => (float[N, 2] y) { narrow = Cast<to = ") + type +
                                ">(x) stats = zoo.RowStats(narrow) y = Cast<to = 1>(stats) }");
    const Tensor x = tensorOf<float>({1, -2, 3.5, 4, 5, -1, -2, -3, -4, -0.5}, {2, 5});
    EXPECT_THAT(valuesOf(engine.run({{"x", x}}).get("y")), ElementsAre(11.5, 5, -10.5, -0.5)) << type;
  }
}

TEST_P(DeviceEngines, ALaunchPastTheLimitsNamesTheFormulaItsValueAndTheLimit) {
  const std::string expected =
      "node \"y\" (zoo::RowStats): kernel rowStats: block x = x.shape[1] is 100000, and the limit is " +
      std::to_string(transport::openDevice(uri)->info().limits.block[0]);
  const std::string graph = "(float[1, M] x) => (float[1, 2] y) { y = zoo.RowStats(x) }";
  const BuildOptions ranged{.targets = {uri}, .shapes = {{"x", {{1, 1}, {1, 8}, {1, 100000}}}}};
  EXPECT_THAT(errorOf(ErrorCode::kDevice, [&] { buildGraph(graph, ranged); }), HasSubstr(expected));

  const Engine engine = build(graph);
  const Tensor wide = tensorOf(std::vector<float>(100000), {1, 100000});
  for (int run = 0; run < 2; ++run)
    EXPECT_EQ(errorOf(ErrorCode::kDevice, [&] { engine.run({{"x", wide}}); }), expected);
  EXPECT_THAT(valuesOf(engine.run({{"x", tensorOf<float>({1, 2}, {1, 2})}}).get("y")), ElementsAre(3, 2));
}

TEST_P(DeviceEngines, AKernelsMistakeIsFoundWhenBuilding) {
  const auto refusal = [&](ErrorCode code, const std::string& mistake) {
    return errorOf(code,
                   [&] { build("(float[N] x) => (float[N] y) { y = zoo.Faulty<mistake = \"" + mistake + "\">(x) }"); });
  };
  EXPECT_THAT(refusal(ErrorCode::kCompilation, "source"),
              AllOf(HasSubstr("node \"y\""), HasSubstr("undeclared"), testing::ContainsRegex("broken.kernel[:(]2")));
  EXPECT_THAT(refusal(ErrorCode::kPlugin, "name"),
              HasSubstr("kernel absent of zoo.kernel: the module has no such kernel"));
  EXPECT_THAT(refusal(ErrorCode::kPlugin, "count"), HasSubstr("has 2 parameters, but is launched with 1"));
  EXPECT_THAT(refusal(ErrorCode::kPlugin, "argument"), HasSubstr("argument 1 is an int,"));
  if (GetParam() == "opencl") {
    EXPECT_THAT(refusal(ErrorCode::kPlugin, "float"), HasSubstr("argument 2 is an int,"));
  }
}

TEST_P(DeviceEngines, TheFilesKernelsAndFormulasRunWithoutThePluginOnlyIfAllowed) {
  const Engine built = build(kAddBias);
  EXPECT_THAT(errorOf(ErrorCode::kNotFound, [&] { load(built.bytes()); }), HasSubstr("it was built with libplain.so"));
  EXPECT_THAT(valuesOf(load(built.bytes(), {.allowCode = true}).run({{"x", floats({1})}}).get("y")), ElementsAre(3));
  const Engine rebuilt = load(built.bytes(), {.runtime = {.plugins = {library("plain_rebuilt")}}});
  EXPECT_THAT(valuesOf(rebuilt.run({{"x", floats({1})}}).get("y")), ElementsAre(103))
      << "by default the operator decides";
}

TEST_P(DeviceEngines, OneFileHoldsSeveralTargets) {
  const Engine built = buildGraph(kAddBias, {.targets = {uri, "host"}});
  const RuntimeOptions runtime{.plugins = {library("plain")}};
  EXPECT_EQ(load(built.bytes(), {runtime}).device(), uri);
  const Engine onCpu = load(built.bytes(), {runtime, "cpu://"});
  EXPECT_THAT(valuesOf(onCpu.run({{"x", floats({1}).copyTo(uri)}}).get("y")), ElementsAre(3));
  EXPECT_THAT(errorOf(ErrorCode::kDevice, [&] { load(buildGraph(kAddBias).bytes(), {runtime, uri}); }),
              HasSubstr("none of its targets runs on " + uri + "\n  the file holds cpu://\n"));
}

}  // namespace
}  // namespace ferrule::test
