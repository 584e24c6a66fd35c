/// Operators in the domain `zoo`, each of which uses one thing that the ABI offers or makes one mistake.
#include <ferrule/plugin.hpp>

#include <algorithm>
#include <chrono>
#include <mutex>
#include <numeric>
#include <thread>

#include "example_device.hpp"
#include "zoo.kernel.h"

namespace {

using namespace ferrule::plugin;
using ferrule::Expr;

std::span<float> floatsOf(const TensorView& tensor) {
  return {tensor.data<float>(), static_cast<size_t>(tensor.count())};
}

/// A tactic for the example transport: the CPU's function, run later in the device's queue on the device's memory.
template <class Op, void (Op::*Run)(const Call&) const, size_t Inputs>
void runLater(const Op& op, const Call& call) {
  const auto bytesOf = [](void* handle) { return static_cast<example::Buffer*>(handle)->bytes.data(); };
  std::vector<DLTensor> tensors(call.abi().inputs, call.abi().inputs + Inputs);
  tensors.push_back(call.abi().outputs[0]);
  std::vector<std::vector<int64_t>> shapes;
  for (DLTensor& tensor : tensors) {
    shapes.emplace_back(tensor.shape, tensor.shape + tensor.ndim);
    tensor.data = bytesOf(tensor.data);
  }
  static_cast<example::Queue*>(call.stream())
      ->enqueue([&op, tensors, shapes, report = bytesOf(call.abi().report)]() mutable {
        for (size_t i = 0; i < tensors.size(); ++i) tensors[i].shape = shapes[i].data();
        const auto serially = [](const FerruleCall*, int64_t count, FerruleTask task, void* user) {
          for (int64_t i = 0; i < count; ++i) task(user, i, 0);
        };
        const FerruleCall later{.inputs = tensors.data(),
                                .outputs = &tensors.back(),
                                .report = report,
                                .workers = 1,
                                .parallelFor = serially};
        (op.*Run)(Call(later));
      });
}

/// Works in place. On a device it is a native tactic that launches a kernel `times` times.
struct Increment {
  static constexpr const char* kName = "zoo::Increment";
  int64_t times = 1;

  void fields(FieldList& field) { field("times", times); }

  void define(Definition& op) const {
    const Input x = op.input("x", kFloat32);
    const Output y = op.outputInPlace("y", x);
    op.native<&Increment::onCpu>();
    op.native<&Increment::later>({.scheme = "example"});
    for (const char* scheme : {"opencl", "cuda"}) {
      op.native<&Increment::onDevice>({.scheme = scheme, .module = &kZooKernels});
      op.launch("increment", {.grid = {ceilDiv(x.count(), 32)}, .block = {32}}, {y, x.count()});
    }
  }

  void onCpu(const Call& call) const {
    const auto y = floatsOf(call.output(0));
    call.parallelFor(std::ssize(y), [&](int64_t i, int /*worker*/) { y[i] += static_cast<float>(times); });
  }

  void later(const Call& call) const { runLater<Increment, &Increment::onCpu, 1>(*this, call); }

  void onDevice(const Call& call) const {
    if (call.stream() == nullptr) throw std::logic_error("there is no stream");
    auto context = call.contextMutex();
    const std::scoped_lock lock(context);
    for (int64_t i = 0; i < times; ++i) call.launch(0);
  }
};

/// Has a data-dependent size, which it overstates by `lie`.
struct Positives {
  static constexpr const char* kName = "zoo::Positives";
  int64_t lie = 0;

  void fields(FieldList& field) { field("lie", lie); }

  void define(Definition& op) const {
    const Input x = op.input("x", kFloat32);
    const Output y = op.output("y", kFloat32, {op.dataDependentSize(x.count())});
    op.native<&Positives::run>();
    op.native<&Positives::later>({.scheme = "example"});
    op.kernels(kZooKernels);
    op.launch("positives", op.launchParams(), {x, y, Arg::report(), x.count()});
  }

  void later(const Call& call) const { runLater<Positives, &Positives::run, 1>(*this, call); }

  void run(const Call& call) const {
    auto* y = call.output(0).data<float>();
    call.setSize(0, std::ranges::copy_if(floatsOf(call.input(0)), y, [](float x) { return x > 0; }).out - y + lie);
  }
};

/// Reports a fault.
struct Take {
  static constexpr const char* kName = "zoo::Take";

  void define(Definition& op) const {
    const Input x = op.input("x", kFloat32, {.rank = 1});
    const Input indices = op.input("indices", kInt64, {.rank = 1});
    const Output y = op.output("y", kFloat32, indices.shape());
    const int fault = op.fault("index {} is out of range");
    op.native<&Take::run>();
    op.native<&Take::later>({.scheme = "example"});
    op.kernels(kZooKernels);
    op.launch("take", {.grid = {indices.dim(0)}}, {x, indices, y, Arg::report(), x.dim(0), fault});
  }

  void later(const Call& call) const { runLater<Take, &Take::run, 2>(*this, call); }

  void run(const Call& call) const {
    for (int64_t i = 0; i < call.input(1).dim(0); ++i) {
      const int64_t index = call.input(1).data<int64_t>()[i];
      if (index < 0 || index >= call.input(0).dim(0)) return call.fault(1, index);
      call.output(0).data<float>()[i] = call.input(0).data<float>()[index];
    }
  }
};

/// The sum and the maximum of each row, with a thread for each column. It has no native tactic.
struct RowStats {
  static constexpr const char* kName = "zoo::RowStats";

  void define(Definition& op) const {
    const Input x = op.input("x", kFloats, {.rank = 2});
    const Output y = op.output("y", x.type(), {x.dim(0), 2});
    op.kernels(kZooKernels);
    op.launch("rowStats", {.grid = {x.dim(0)}, .block = {x.dim(1)}, .sharedMem = x.dim(1) * 4}, {x, y, x.type()});
  }
};

/// Its shape is the value of a host scalar.
struct Iota {
  static constexpr const char* kName = "zoo::Iota";
  static constexpr const char* kUris = "cpu:// opencl://0-0 cuda://*";

  void define(Definition& op) const {
    const Input count = op.scalar("count", kInt64);
    const Input start = op.scalar("start", kFloat32, true);
    const Output y = op.output("y", kInt64, {count.value()});
    op.native<&Iota::run>();
    op.kernels(kZooKernels);
    op.launch("iota", {.grid = {ceilDiv(count.value(), 32)}, .block = {32}},
              {y, count, start ? Arg(start) : Arg(0.0F)});
  }

  void run(const Call& call) const {
    auto* y = call.output(0).data<int64_t>();
    std::iota(y, y + call.output(0).dim(0), call.input(1) ? static_cast<int64_t>(*call.input(1).data<float>()) : 0);
  }
};

/// Adds the sum of its second input, and says in its second output whether that was prepared. CPU only.
struct AddSum {
  static constexpr const char* kName = "zoo::AddSum";
  static constexpr const char* kVersion = "3";
  std::optional<float> prepared;

  static float sumOf(const TensorView& weights) {
    return std::reduce(floatsOf(weights).begin(), floatsOf(weights).end());
  }

  void prepare(std::span<const TensorView> constants) {
    if (constants[1]) prepared = sumOf(constants[1]);
  }

  void define(Definition& op) const {
    op.output("y", kFloat32, op.input("x", kFloat32).shape());
    op.input("weights", kFloat32);
    op.output("was_prepared", kBool, {});
    op.native<&AddSum::run>();
  }

  void run(const Call& call) const {
    const float sum = prepared ? *prepared : sumOf(call.input(1));
    std::ranges::transform(floatsOf(call.input(0)), call.output(0).data<float>(), [&](float x) { return x + sum; });
    *call.output(1).data<bool>() = prepared.has_value();
  }
};

/// Its default tactic dawdles. Each writes its own number, so that a test can tell which ran.
struct Racer {
  static constexpr const char* kName = "zoo::Racer";

  void define(Definition& op) const {
    op.output("y", kFloat32, op.input("x", kFloat32).shape());
    op.native<&Racer::run<0>>({.name = "slow"});
    op.native<&Racer::run<1>>({.name = "fast"});
  }

  template <int Tactic>
  void run(const Call& call) const {
    if (Tactic == 0) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    std::ranges::fill(floatsOf(call.output(0)), Tactic);
  }
};

/// Gives its fields back.
struct Echo {
  static constexpr const char* kName = "zoo::Echo";
  int64_t integer = 7;
  float real = 0.5;
  std::string text = "ab";
  std::vector<int64_t> integers{1, 2};
  std::vector<float> reals;

  void fields(FieldList& field) {
    field("integer", integer);
    field("real", real);
    field("text", text);
    field("integers", integers);
    field("reals", reals);
  }

  void define(Definition& op) const {
    op.output("y", kFloat64, {2 + text.size() + integers.size() + reals.size()});
    op.native<&Echo::run>();
  }

  void run(const Call& call) const {
    auto* y = call.output(0).data<double>();
    *y++ = static_cast<double>(integer);
    *y++ = real;
    std::ranges::copy(reals, std::ranges::copy(integers, std::ranges::copy(text, y).out).out);
  }
};

/// Each thread of a three-dimensional launch writes its own place; with `waits`, after a barrier.
struct Places {
  static constexpr const char* kName = "zoo::Places";
  int64_t waits = 0;

  void fields(FieldList& field) { field("waits", waits); }

  void define(Definition& op) const {
    op.input("x", kFloat32);
    const Output y = op.output("y", kInt32, {10, 12, 12});
    op.kernels(kZooKernels);
    op.launch(waits != 0 ? "placesAfterBarrier" : "places", {.grid = {3, 4, 5}, .block = {4, 3, 2}}, {y});
  }
};

/// Adds 2 on a device that has what its first tactics need, and 1 on any other.
struct Picky {
  static constexpr const char* kName = "zoo::Picky";

  void define(Definition& op) const {
    const Input x = op.input("x", kFloat32);
    const Output y = op.outputInPlace("y", x);
    for (const TacticOptions& tactic : {TacticOptions{.name = "hopper", .needs = "sm_90"},
                                        {.name = "sse4", .needs = "sse4.2 popcnt"},
                                        {.name = "any"}}) {
      op.kernels(kZooKernels, tactic);
      for (int i = 0; i < (tactic.needs != nullptr ? 2 : 1); ++i)
        op.launch("increment", {.grid = {x.count()}}, {y, x.count()});
    }
  }
};

/// Its kernel is ready PTX, for sm_80 and later.
struct PtxOnly {
  static constexpr const char* kName = "zoo::PtxOnly";
  static constexpr FerruleModule kModule{"ready.ptx", nullptr,
                                         ".version 8.0\n.target sm_80\n.visible .entry idle() { ret; }"};

  void define(Definition& op) const {
    op.outputInPlace("y", op.input("x", kFloat32));
    op.kernels(kModule);
    op.launch("idle", op.launchParams(), {});
  }
};

/// Makes the mistake that its field names.
struct Faulty {
  static constexpr const char* kName = "zoo::Faulty";
  static constexpr FerruleModule kBroken{"broken.kernel",
                                         "KERNEL increment(GLOBAL float* x, Int64 count) {\n  x[0] = undeclared;\n}",
                                         nullptr, nullptr, 0};
  std::string mistake;

  void fields(FieldList& field) { field.required("mistake", mistake); }

  void setUp(const FerruleHost& /*host*/) const { failIn("setUp"); }
  void prepare(std::span<const TensorView> /*constants*/) const { failIn("prepare"); }

  void define(Definition& op) const {
    failIn("define");
    const Input x = op.input("x", kFloat32, {.rank = 1});
    const Expr size = mistake == "division"   ? 8 / (x.dim(0) - 3)
                      : mistake == "overflow" ? x.dim(0) * INT64_MAX
                      : mistake == "negative" ? 1 - x.dim(0)
                      : mistake == "null"     ? Expr()
                      : mistake == "size"     ? op.dataDependentSize(4) + 1
                                              : x.dim(0);
    const Output y = op.output("y", kFloat32, {size});
    op.native<&Faulty::run>();
    op.kernels(mistake == "source" ? kBroken : kZooKernels);
    std::vector<Arg> args{y, mistake == "argument" ? Arg::int32(size) : Arg(size)};
    if (mistake == "count") args.pop_back();
    if (mistake == "float") return op.launch("iota", op.launchParams(), {y, size, 2});
    op.launch(mistake == "name" ? "absent" : "increment", {.block = {mistake == "block" ? 0 : 1}}, args);
  }

  void run(const Call& call) const {
    call.parallelFor(4, [&](int64_t /*index*/, int /*worker*/) { failIn("task"); });
    failIn("run");
  }

  void failIn(const char* place) const {
    if (mistake == place) throw std::runtime_error(std::string("failed in ") + place);
  }
};

}  // namespace

FERRULE_PLUGIN_LIBRARY(Increment, Positives, Take, RowStats, Iota, AddSum, Racer, Echo, Places, Picky, PtxOnly, Faulty)
