#include "window/tuned_conv.hpp"

namespace ferrule::dense {
namespace {

constexpr const char* kDirect = "direct";
constexpr const char* kDepthwise = "depthwise";
constexpr const char* kWinograd = "winograd";
constexpr const char* kStridedWinograd = "strided_winograd";

/// The costs are cycles of a core that does 32 multiply-adds in each, and gets this many bytes of weights from memory.
constexpr int64_t kProductsPerCycle = 32;
constexpr int64_t kBytesPerCycle = 6;

/// Fetching the weights overlaps with most of the arithmetic.
Expr cyclesOf(Expr arithmetic, int64_t weights) {
  const int64_t fetching = weights * 4 / kBytesPerCycle;
  return max(arithmetic, fetching) + min(arithmetic, fetching) / 4;
}

/// The stride at which a convolution of Winograd's suits the node, or 0.
int64_t winogradStride(const TunedConv::Node& node, TensorView weights) {
  if (!node.readsChannelsLast || node.groups != 1 || weights.rank() != 4 || weights.dim(2) != 3 || weights.dim(3) != 3)
    return 0;
  const int64_t channels = weights.dim(1);
  const auto all = [&](Expr WindowAxis::* member, int64_t value) {
    return std::ranges::all_of(node.axes, [&](const WindowAxis& axis) { return (axis.*member).constant() == value; });
  };
  if (all(&WindowAxis::stride, 1)) return channels >= 8 ? 1 : 0;
  // It saves less than a third of the products, and nearly trebles the weights.
  const bool pays = channels >= 32 && channels % kBlock == 0 && channels * weights.dim(0) <= int64_t{128} * 256;
  return all(&WindowAxis::stride, 2) && all(&WindowAxis::dilation, 1) && pays ? 2 : 0;
}

Expr winogradCycles(const TunedConv::Node& node, int64_t stride, int64_t channels, int64_t filters) {
  const int64_t side = 4 / stride;
  const int64_t planes = stride == 1 ? 36 : 25;
  const int64_t products = channels * wholeBlocks(filters);
  const auto tilesAlong = [&](const WindowAxis& axis) {
    return ceilDiv(axis.steps, side * axis.dilation) * axis.dilation;
  };
  const Expr tiles = node.batch * tilesAlong(node.axes[0]) * tilesAlong(node.axes[1]);
  // A transform takes about 3 cycles for each vector of 16 in each plane, and that of the weights as long as 3 tiles.
  const int64_t transformed = planes * wholeBlocks(channels) + (stride == 1 ? planes : 9) * wholeBlocks(filters);
  const int64_t perTile = planes * products / kProductsPerCycle + 3 * transformed / kBlock;
  if (stride == 1 && !keepsTransformed(channels, filters)) return cyclesOf((tiles + 3) * perTile, 9 * products);
  return cyclesOf(tiles * perTile, planes * products);
}

}  // namespace

void EpilogueFields::setUp() {
  epilogue.curve = static_cast<Epilogue::Curve>(choiceOf("curve", curve, {"none", "clamp", "sigmoid", "erf", "leaky"}));
  epilogue.residual = static_cast<Epilogue::Residual>(choiceOf("residual", residual, {"none", "before", "last"}));
  epilogue.isGated = isGated != 0;
}

bool TunedConv::suits(const Node& node) {
  const TensorView weights = node.weights.constant();
  return node.axes.size() <= 2 && weights && weights.count() > 0 && weights.dim(0) % node.groups == 0 &&
         (!node.bias || (node.bias.constant() && node.bias.constant().count() == weights.dim(0)));
}

Expr TunedConv::scratchOf(const Definition& op, const Node& node) {
  const TensorView weights = node.weights.constant();
  const bool isWide = node.axes.size() == 2;
  const Expr width = isWide ? node.axes[1].steps : op.constant(1);
  const Expr bandWidth = isWide ? (width - 1) * node.axes[1].stride + node.axes[1].reach() : op.constant(1);
  const Expr taps = op.constant(weights.count() / weights.dim(0) / weights.dim(1));
  return directScratchFor(node.axes[0].reach() * bandWidth * weights.dim(1), width, taps) + kDirectScratch;
}

std::vector<TacticOptions> TunedConv::tacticsFor(const Definition& op, const Node& node) {
  const TensorView weights = node.weights.constant();
  const int64_t channels = weights.dim(1);
  const int64_t filters = weights.dim(0) / node.groups;
  const auto tactic = [&](const char* name, Expr scratch, Expr cost) {
    TacticOptions options{
        .name = name, .workspace = op.workers() * scratch, .values = slidingValues(op, node.axes), .cost = cost};
    options.values.push_back(scratch);
    return options;
  };
  if (node.readsChannelsLast && isNearlyDepthwise(node.groups, channels, filters))
    return {tactic(kDepthwise, op.constant(0), {})};
  const int64_t stride = winogradStride(node, weights);
  if (stride == 0) return {tactic(kDirect, scratchOf(op, node), {})};

  const int64_t products = 9 * channels * wholeBlocks(filters);
  const Expr pixels = node.batch * node.axes[0].steps * node.axes[1].steps;
  // Where nothing is known of the shape, the first is taken.
  return {tactic(stride == 1 ? kWinograd : kStridedWinograd, op.constant(winogradScratch(channels, filters)),
                 winogradCycles(node, stride, channels, filters)),
          tactic(kDirect, scratchOf(op, node), cyclesOf(pixels * products / kProductsPerCycle, products))};
}

void TunedConv::prepare(const Preparation& preparation, size_t weights, int64_t groups) {
  const std::string_view tactic = preparation.tactic();
  isWinograd_ = tactic == kWinograd || tactic == kStridedWinograd;
  if (tactic != kDirect && tactic != kDepthwise && tactic != kByRows && !isWinograd_) return;
  const TensorView given = preparation.constant(weights);
  isDepthwise_ =
      tactic == kDepthwise || (tactic == kByRows && isNearlyDepthwise(groups, given.dim(1), given.dim(0) / groups));
  if (isDepthwise_) groups = 1;

  const int64_t filterSize = given.count() / given.dim(0);
  const int64_t taps = filterSize / given.dim(1);
  const FilterShape shape{groups, given.dim(0) / groups, given.dim(1), taps, filterSize, taps};
  const TensorView bias = preparation.constant(weights + 1);
  const float* biases = bias ? bias.data<float>() : nullptr;
  if (isWinograd_) {
    const bool keeps = tactic == kStridedWinograd || keepsTransformed(shape.channels, shape.filters);
    filters_ = PackedFilters(shape, PackedFilters::kByChannel, keeps ? spreadFor(shape) : 1, biases);
    filters_.pack(given.data<float>());
    if (keeps) transformed_ = transformForWinograd(filters_, tactic == kWinograd ? 1 : 2);
  } else if (isDepthwise_) {
    filters_ = PackedFilters(shape, PackedFilters::kByTap, 1, biases);
    filters_.pack(given.data<float>());
  } else {
    filters_ = packForDirect(shape, given.data<float>(), biases);
  }
  preparation.release(weights);
}

void TunedConv::run(const Call& call, const Epilogue& epilogue) const {
  const Images residual = epilogue.residual != Epilogue::kNoResidual ? Images::of(call.input(3)) : Images();
  const ConvolutionWork work{Images::of(call.input(0)),
                             Images::of(call.output(0)),
                             residual,
                             Sliding::of(call, 0),
                             Sliding::of(call, Sliding::kValues),
                             filters_,
                             epilogue,
                             call.value(2 * Sliding::kValues)};
  if (isDepthwise_) return convolveDepthwise(call, work);
  if (isWinograd_) return convolveByWinograd(call, work, transformed_);
  convolveDirectly(call, work);
}

}  // namespace ferrule::dense
