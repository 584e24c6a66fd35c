/// A call or a run that repeats an earlier one takes a shorter way, and must not be told apart by anything but its
/// time.
#include <cuda.h>
#include <ferrule/operator.hpp>
#include <ferrule/transport.hpp>

#include <thread>

#include "support.hpp"

namespace ferrule::test {
namespace {

Operator testOperator(const std::string& name) {
  return Operator(name, {}, {.runtime = {.plugins = {library("plain"), library("zoo")}}});
}

void runInto(const Operator& op, const std::vector<Tensor>& inputs, const Tensor& output, void* stream = nullptr) {
  op.runInto(inputs, {&output, 1}, stream);
}

TEST(RepeatedCalls, FollowTheirTensorsAndAllocateNothing) {
  const Operator add = testOperator("c::AddBias");
  const std::array tensors{floats({1, 2}), floats({0, 0}), floats({0, 0})};
  const auto step = [&](size_t from, size_t to) { add.runInto({&tensors[from], 1}, {&tensors[to], 1}); };
  step(0, 1);
  const size_t before = allocationCount();
  step(1, 2);
  step(2, 0);
  step(2, 0);
  EXPECT_EQ(allocationCount(), before);
  EXPECT_THAT(valuesOf(tensors[0]), ElementsAre(4, 5));
  const Tensor longer = floats({0, 0, 0});
  runInto(add, {floats({7, 8, 9})}, longer);
  EXPECT_THAT(valuesOf(longer), ElementsAre(8, 9, 10));
}

TEST(RepeatedCalls, AreCheckedAsTheFirstIs) {
  const Operator add = testOperator("c::AddBias");
  std::array<float, 8> memory{1, 2, 3, 4};
  const Tensor x(memory.data(), {2});
  const Tensor y(&memory[4], {2});
  const auto refusal = [&](const Tensor& input, const Tensor& output) {
    runInto(add, {x}, y);
    const auto attempt = [&] { return errorOf(ErrorCode::kInvalidArgument, [&] { runInto(add, {input}, output); }); };
    attempt();
    return attempt();
  };
  EXPECT_THAT(refusal(x, Tensor(&memory[1], {2})), HasSubstr("overlaps an input"));
  EXPECT_THAT(refusal(x, y.readOnly()), HasSubstr("must be writable"));
  EXPECT_THAT(refusal(x, Tensor(static_cast<std::byte*>(y.data()) + 1, DataType::kFloat32, {2})), HasSubstr("aligned"));
  EXPECT_THAT(refusal(x, Tensor(y.data(), DataType::kInt32, {2})), HasSubstr("its buffer is int32"));
  EXPECT_THAT(refusal(x, Tensor(&memory[4], {3})), HasSubstr("a buffer of exactly its shape"));
  EXPECT_THAT(refusal(x, Tensor()), HasSubstr("a buffer of exactly its shape"));
  EXPECT_THAT(refusal(Tensor(x.data(), DataType::kInt32, {2}), y), HasSubstr("must be float32"));

  runInto(add, {x}, y);
  int64_t count = 2;
  int64_t stride = 2;
  runInto(add, {Tensor({memory.data(), kHost, 1, toDLPack(x.type()), &count, &stride, 0})}, y);
  EXPECT_THAT(valuesOf(y), ElementsAre(2, 4));
}

TEST(RepeatedCalls, SeeAScalarThatChangesInPlace) {
  const Operator iota = testOperator("zoo::Iota");
  const Tensor count = Tensor::scalar<int64_t>(2);
  const Tensor start = Tensor::scalar(0.0F);
  const Tensor y = Tensor::empty(DataType::kInt64, {2});
  for (const int first : {3, 3, 3, 5}) {
    *start.data<float>() = static_cast<float>(first);
    runInto(iota, {count, start}, y);
    EXPECT_THAT(valuesOf<int64_t>(y), ElementsAre(first, first + 1));
  }
  *count.data<int64_t>() = 3;
  EXPECT_THAT(errorOf(ErrorCode::kInvalidArgument, [&] { runInto(iota, {count, start}, y); }), HasSubstr("is [3]"));
}

TEST(RepeatedCalls, RaiseAFaultAndGoOn) {
  const Operator take = testOperator("zoo::Take");
  const Tensor y = floats({0});
  const auto at = [&](int64_t index) { runInto(take, {floats({5, 6}), tensorOf<int64_t>({index}, {1})}, y); };
  at(0);
  EXPECT_EQ(errorOf(ErrorCode::kInvalidArgument, [&] { at(2); }), "zoo::Take: index 2 is out of range");
  at(1);
  EXPECT_THAT(valuesOf(y), ElementsAre(6));
}

TEST(RepeatedCalls, ComeFromSeveralThreads) {
  const Operator add = testOperator("c::AddBias");
  std::vector<std::jthread> threads(4);
  for (int64_t t = 0; t < std::ssize(threads); ++t) {
    threads[t] = std::jthread([&add, count = 1 + t / 3] {
      const std::array tensors{floats(std::vector<float>(count)), floats(std::vector<float>(count))};
      for (int i = 0; i < 20000; ++i) add.runInto({&tensors[i % 2], 1}, {&tensors[1 - i % 2], 1});
      EXPECT_EQ(valuesOf(tensors[0]), std::vector<float>(count, 20000));
    });
  }
}

/// Results are checked on any driver, and the calls of it on the stand-in.
class RepeatedRuns : public OnEachDevice {
 protected:
  static constexpr const char* kChain =
      "(float[N] x) => (float[N] y) { a = c.AddBias(x) b = c.AddBias(a) c = c.AddBias(b) y = c.AddBias(c) }";

  static SharedObject driver() { return SharedObject::driver("libcuda.so.1"); }

  static void expectCalls(const std::map<std::string, size_t>& expected, const std::function<void()>& body) {
    const auto calls = reinterpret_cast<size_t (*)(const char*)>(driver().find("fakeCudaCalls"));
    if (calls == nullptr) return body();
    std::map<std::string, size_t> made;
    for (const auto& [name, count] : expected) made[name] = calls(name.c_str());
    body();
    for (auto& [name, count] : made) count = calls(name.c_str()) - count;
    EXPECT_EQ(made, expected);
  }

  Tensor onDevice(const std::vector<float>& values) const { return floats(values).copyTo(uri); }
};

RUN_ON_SCHEMES(RepeatedRuns, "cuda");

TEST_P(RepeatedRuns, ReplayOneGraphAtChangingAddresses) {
  Context context = build(kChain).context();
  const std::array inputs{onDevice({1, 2}), onDevice({10, 20})};
  const std::array outputs{onDevice({0, 0}), onDevice({0, 0})};
  const auto run = [&](size_t from, size_t to) { context.run({{"x", inputs[from]}}, {{"y", outputs[to]}}); };
  expectCalls({{"cuLaunchKernel", 4}, {"cuGraphLaunch", 0}}, [&] { run(0, 0); });
  expectCalls(
      {{"cuLaunchKernel", 0}, {"cuGraphInstantiate", 1}, {"cuGraphLaunch", 2}, {"cuGraphExecKernelNodeSetParams", 0}},
      [&] {
        run(0, 0);
        run(0, 0);
      });
  expectCalls({{"cuGraphInstantiate", 0}, {"cuGraphLaunch", 1}, {"cuGraphExecKernelNodeSetParams", 2}},
              [&] { run(1, 1); });
  EXPECT_THAT(valuesOf(outputs[0]), ElementsAre(5, 6));
  EXPECT_THAT(valuesOf(outputs[1]), ElementsAre(14, 24));
}

TEST_P(RepeatedRuns, FollowTheShape) {
  Context context = build(kChain).context();
  expectCalls({{"cuGraphInstantiate", 1}, {"cuGraphLaunch", 5}}, [&] {
    for (const int count : {3, 3, 5, 1000, 3, 1000, 1000, 0, 2000, 1000}) {
      const auto value = static_cast<float>(count);
      EXPECT_EQ(valuesOf(context.run({{"x", floats(std::vector(count, value))}}).get("y")),
                std::vector(count, value + 4));
    }
  });
}

TEST_P(RepeatedRuns, HaveAGraphOnEachSideOfASizeThatIsReadBack) {
  Context context = build(R"((float[N] x) => (float[K] y) {
    a = c.AddBias(x) some = zoo.Positives(a) b = c.AddBias(some) y = c.AddBias(b) })")
                        .context();
  const auto run = [&](const std::vector<float>& x) { return valuesOf(context.run({{"x", floats(x)}}).get("y")); };
  run({1, -5, 2});
  run({1, -5, 2});
  expectCalls({{"cuLaunchKernel", 0}, {"cuGraphLaunch", 4}}, [&] {
    EXPECT_THAT(run({-5, 3, 4}), ElementsAre(6, 7));
    EXPECT_THAT(run({-5, -5, 9}), ElementsAre(12));
  });
}

TEST_P(RepeatedRuns, CallANativeTacticEachTimeAndInOrder) {
  Context context = build(R"((float[N] x) => (float[N] y, float[N] z) {
    a = c.AddBias(x) y = zoo.Increment<times = 3>(a) b = c.AddBias(y) z = c.AddBias(b) })")
                        .context();
  context.run({{"x", onDevice({0})}});
  expectCalls({{"cuLaunchKernel", 9}, {"cuGraphLaunch", 6}}, [&] {
    std::vector<NamedTensors> kept;
    for (const float x : {1, 2, 3}) kept.push_back(context.run({{"x", onDevice({x})}}));
    for (size_t i = 0; i < kept.size(); ++i) {
      EXPECT_THAT(valuesOf(kept[i].get("y")), ElementsAre(i + 5));
      EXPECT_THAT(valuesOf(kept[i].get("z")), ElementsAre(i + 7));
    }
  });
}

TEST_P(RepeatedRuns, GetTheirOutputsWithoutTheDriversAllocator) {
  const Engine engine = build(kChain);
  Tensor x = onDevice({0});
  const auto advance = [&] {
    for (int i = 0; i < 3; ++i) x = engine.run({{"x", x}}).get("y");
  };
  advance();
  expectCalls({{"cuMemAlloc", 0}, {"cuMemFree", 0}, {"cuGraphLaunch", 3}}, advance);
  EXPECT_THAT(valuesOf(x), ElementsAre(24));
}

TEST_P(RepeatedRuns, OfAnOperatorOnTheCallersMemoryAreBareLaunches) {
  const Operator add = testOperator("c::AddBias");
  const auto stream = transport::openDevice(uri)->createStream(nullptr);
  const std::array owned{onDevice({1}), onDevice({0})};
  const auto step = [&](size_t from) {
    runInto(add, {Tensor(owned[from].dlpack())}, Tensor(owned[1 - from].dlpack()), stream->native());
  };
  step(0);
  expectCalls({{"cuLaunchKernel", 3}, {"cuEventRecord", 0}, {"cuStreamWaitEvent", 0}}, [&] {
    for (const size_t from : {1, 0, 1}) step(from);
  });
  stream->synchronize();
  EXPECT_THAT(valuesOf(owned[0]), ElementsAre(5));
}

TEST_P(RepeatedRuns, JoinTheGraphThatTheCallerIsCapturing) {
  const SharedObject cuda = driver();
  FERRULE_IMPORT(cuda, cuCtxPushCurrent);
  FERRULE_IMPORT(cuda, cuCtxPopCurrent);
  FERRULE_IMPORT(cuda, cuStreamBeginCapture);
  FERRULE_IMPORT(cuda, cuStreamEndCapture);
  FERRULE_IMPORT(cuda, cuGraphInstantiate);
  FERRULE_IMPORT(cuda, cuGraphLaunch);
  FERRULE_IMPORT(cuda, cuGraphExecDestroy);
  FERRULE_IMPORT(cuda, cuGraphDestroy);
  Context context = build(kChain).context();
  const auto stream = transport::openDevice(uri)->createStream(nullptr);
  auto* native = static_cast<CUstream>(stream->native());
  const Tensor x = onDevice({1});
  const Tensor y = onDevice({0});
  const Tensor onHost = floats({0});
  for (int i = 0; i < 3; ++i) context.run({{"x", x}}, {{"y", y}}, native);

  auto* primary =
      static_cast<CUcontext>(transport::createNativeContext(uri, transport::NativeHandleType::CudaContext).get());
  cuCtxPushCurrent(primary);
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  cuStreamBeginCapture(native, CU_STREAM_CAPTURE_MODE_GLOBAL);
  context.run({{"x", x}}, {{"y", y}}, native);
  context.run({{"x", y}}, {{"y", x}}, native);
  ASSERT_EQ(cuStreamEndCapture(native, &graph), CUDA_SUCCESS);
  context.synchronize();
  EXPECT_THAT(valuesOf(x), ElementsAre(1)) << "nothing has run yet";
  cuGraphInstantiate(&executable, graph, 0);
  for (int i = 0; i < 2; ++i) cuGraphLaunch(executable, native);
  stream->synchronize();
  EXPECT_THAT(valuesOf(x), ElementsAre(17));
  cuGraphExecDestroy(executable);
  cuGraphDestroy(graph);

  cuStreamBeginCapture(native, CU_STREAM_CAPTURE_MODE_GLOBAL);
  EXPECT_THAT(errorOf(ErrorCode::kInvalidArgument, [&] { context.run({{"x", x}}, {{"y", onHost}}, native); }),
              HasSubstr("the stream is being captured"));
  if (cuStreamEndCapture(native, &graph) == CUDA_SUCCESS) cuGraphDestroy(graph);
  cuCtxPopCurrent(&primary);
  EXPECT_THAT(valuesOf(context.run({{"x", x}}).get("y")), ElementsAre(21));
}

}  // namespace
}  // namespace ferrule::test
