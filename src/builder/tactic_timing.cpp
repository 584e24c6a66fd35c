#include "builder/tactic_timing.hpp"

#include <fmt/ranges.h>
#include <ferrule/interrupt.hpp>
#include <ferrule/transport.hpp>

#include <algorithm>
#include <cstring>
#include <random>

#include "binding/strides.hpp"
#include "execution/node_state.hpp"
#include "transport/transfer.hpp"

namespace ferrule::detail {
namespace {

constexpr Seconds kTimePerTactic(0.02);
constexpr int kLeastRuns = 3;
constexpr int kMostRuns = 50;

/// Zeros, which are valid as indices; floats of 32 bits are from 0 to 1.
Tensor sampleOf(DataType type, const Shape& shape) {
  Tensor sample = Tensor::empty(type, shape);
  std::memset(sample.data(), 0, sample.byteSize());
  if (type != DataType::kFloat32) return sample;
  std::minstd_rand random(1);
  std::generate_n(sample.data<float>(), sample.count(),
                  [&] { return std::uniform_real_distribution<float>()(random); });
  return sample;
}

/// The numbers of a scalar or a list, where they are likely known.
Tensor likelyNumbers(const Graph& graph, ValueId id) {
  const Value& value = graph.values[id];
  if (value.constant || !value.contents) return value.constant;
  Tensor numbers = Tensor::empty(DataType::kInt64, Shape(graph.dimsOf(id).value()));
  for (size_t i = 0; i < numbers.count(); ++i) {
    const auto number = graph.sizes->valueOf((*value.contents)[i], Case::kLikely);
    if (!number) return {};
    numbers.data<int64_t>()[i] = *number;
  }
  return numbers;
}

/// Gives `formulas` made-up operands, each in the layout that it declares. They live as long as the result.
std::vector<Tensor> makeUpOperands(const Graph& graph, const Node& node, NodeFormulas& formulas, const std::string& uri,
                                   int32_t workers) {
  const Plan& plan = formulas.plan();
  std::vector<Tensor> kept;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] < 0) continue;
    if (plan.inputs[i].scalar_type != 0) {
      const Tensor numbers = likelyNumbers(graph, node.inputs[i]);
      formulas.setHostValue(i, numbers.data(), numbers.type(), numbers.shape());
      continue;
    }
    const Value& input = graph.values[node.inputs[i]];
    const Shape shape(graph.dimsOf(node.inputs[i], Case::kLikely).value());
    kept.push_back((input.constant ? input.constant : sampleOf(input.type(), shape)).to(uri));
    formulas.setInput(i, shape, stridesOf(shape, plan.inputs[i].channels_last));
    formulas.operands()[i].data = kept.back().data();
  }
  formulas.evaluate(workers, false);
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    const Shape shape = formulas.values().outputShape(i);
    kept.push_back(sampleOf(fromOnnx(plan.outputs[i].type), shape).copyTo(uri));
    formulas.setOutput(i, shape, stridesOf(shape, plan.outputs[i].channels_last));
    formulas.output(i).data = kept.back().data();
  }
  formulas.evaluate(workers, true);
  return kept;
}

}  // namespace

bool canBeTimed(const Graph& graph, const Node& node) {
  const NodeFormulas formulas(node.match.plan(), kHost);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const ValueId input = node.inputs[i];
    if (input < 0) continue;
    const std::vector<int64_t> dims = graph.dimsOf(input, Case::kLikely).value_or(std::vector<int64_t>{-1});
    if (!graph.countOf(input, Case::kLikely) || dims.size() > kMaxRank || !formulas.fits(i, Shape(dims))) return false;
    if (node.match.plan().inputs[i].scalar_type != 0 && !likelyNumbers(graph, input)) return false;
  }
  return true;
}

Seconds timeTactic(const Graph& graph, const Node& node, size_t tactic, transport::Device& device, int threads) {
  const Match& match = node.match;
  const auto instance =
      std::make_shared<Instance>(match.instance->creator(), match.instance->fields(), graph.constantsOf(node));
  const auto op = std::make_shared<BoundOperator>(node.label(), instance, match.signature,
                                                  match.plan().tactics[tactic].name, device);
  instance->prepare(op->plan(), device.info().device);
  const FerruleThreads pool = transport::hostDevice().threads(threads);
  NodeFormulas formulas(op->plan(), device.info().device);
  const std::vector<Tensor> operands = makeUpOperands(graph, node, formulas, device.info().uri, pool.count);
  const auto workspace = device.allocate(formulas.values().get(op->tactic().workspace, "the workspace", 0));
  const auto lock = lockIfExclusive(device);
  const auto stream = device.isHost() ? nullptr : device.createStream(nullptr);
  NodeState state(op, kNoLimits);
  state.configure(formulas, pool.count);
  state.setWorkspace(workspace->handle);
  state.setQueue(stream.get(), pool);

  const auto run = [&] {
    Interrupter::check();
    const auto start = std::chrono::steady_clock::now();
    state.call();
    if (stream) state.fetchReport(*stream);
    if (stream) stream->synchronize();
    const Seconds took = std::chrono::steady_clock::now() - start;
    state.raiseFault();
    return took;
  };
  run();
  Seconds best = Seconds::max();
  Seconds total{};
  for (int count = 0; count < kMostRuns && (count < kLeastRuns || total < kTimePerTactic); ++count) {
    const Seconds took = run();
    best = std::min(best, took);
    total += took;
  }
  return best;
}

std::string timingKeyOf(const Graph& graph, const Node& node, const std::vector<size_t>& tactics,
                        const transport::TransportInfo& device, int threads) {
  const Match& match = node.match;
  const auto hash = std::hash<std::string_view>();
  const Creator& creator = *match.instance->creator();
  const PlanWithCode& definition = *match.definition;
  std::error_code absent;
  std::string text =
      fmt::format("{:?} {:?} {:?}\n{:?} {} {}\n{:?} {:?} {:?} {}\n", creator.nameSpace, creator.name, creator.version,
                  creator.library, std::filesystem::file_size(creator.library, absent),
                  std::filesystem::last_write_time(creator.library, absent).time_since_epoch().count(), device.uri,
                  device.name, device.architecture, transport::hostDevice().threads(threads).count);
  for (const size_t tactic : tactics) {
    const auto code =
        definition.code[tactic].module != nullptr ? definition.kernelCode(tactic) : transport::KernelCode();
    text +=
        fmt::format("{:?} {:x}\n", definition.plan.tactics[tactic].name, hash(code.source + code.ptx + code.binary));
  }
  flatbuffers::FlatBufferBuilder plan;
  plan.Finish(format::Plan::Pack(plan, &definition.plan));
  text += fmt::format("{:x}\n", hash({reinterpret_cast<const char*>(plan.GetBufferPointer()), plan.GetSize()}));
  for (const auto& [name, value] : match.instance->fields())
    text += std::visit([&](const auto& held) { return fmt::format("{:?} {}\n", name, held); }, value);
  for (const ValueId input : node.inputs) {
    if (input < 0) continue;
    // A few numbers may be sizes or thresholds. More are weights, whose values change no time.
    const Tensor numbers = likelyNumbers(graph, input);
    const bool isSetting = numbers && numbers.count() <= FERRULE_MAX_RANK;
    text += fmt::format("{} {} {:x}\n", graph.dimsOf(input, Case::kLikely).value_or(std::vector<int64_t>{-1}),
                        static_cast<bool>(graph.values[input].constant),
                        isSetting ? hash({static_cast<const char*>(numbers.data()), numbers.byteSize()}) : 0);
  }
  return text;
}

}  // namespace ferrule::detail
