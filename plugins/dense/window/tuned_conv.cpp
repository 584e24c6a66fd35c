#include "window/tuned_conv.hpp"

namespace ferrule::dense {
namespace {

constexpr const char* kDirect = "direct";
constexpr const char* kDepthwise = "depthwise";
constexpr const char* kWinograd = "winograd";
constexpr const char* kLeanWinograd = "lean_winograd";
constexpr const char* kStridedWinograd = "strided_winograd";

/// The costs are cycles of a core that does 32 multiply-adds in each, and gets this many bytes of weights from memory.
constexpr int64_t kProductsPerCycle = 32;
constexpr int64_t kBytesPerCycle = 6;

/// Winograd's transform makes weights four times as large. The lean tactic does it in each run, a few weights at a
/// time, which is quicker than fetching many of them for a few pixels. These bounds count pairs of a channel and a
/// filter.
constexpr int64_t kFewPairs = int64_t{128} * 128;
constexpr int64_t kMostStoredPairs = int64_t{256} * 256;
constexpr int64_t kFewPixels = 1024;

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
  const bool pays = channels >= 32 && channels % kBlock == 0 && channels * weights.dim(0) <= kMostStoredPairs;
  return all(&WindowAxis::stride, 2) && all(&WindowAxis::dilation, 1) && pays ? 2 : 0;
}

Expr winogradCycles(const TunedConv::Node& node, int64_t stride, int64_t channels, int64_t filters, bool isLean) {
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
  if (isLean) return cyclesOf((tiles + 3) * perTile, 9 * products);
  return cyclesOf(tiles * perTile, planes * products);
}

}  // namespace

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
  const Expr scratch = op.constant(winogradScratch(channels, filters));
  const Expr lean = winogradCycles(node, 1, channels, filters, true);
  // Where nothing is known of the shape, the first is taken.
  std::vector<TacticOptions> tactics;
  if (stride == 2 || channels * filters <= kFewPairs) {
    tactics = {tactic(stride == 1 ? kWinograd : kStridedWinograd, scratch,
                      winogradCycles(node, stride, channels, filters, false))};
  } else {
    // A timing would find the stored weights in the cache, so the costs leave it no choice between these two.
    const Expr stored = select(less(pixels, kFewPixels), 2 * lean, lean * 7 / 8);
    if (channels * filters <= kMostStoredPairs) tactics = {tactic(kWinograd, scratch, stored)};
    tactics.push_back(tactic(kLeanWinograd, scratch, lean));
  }
  tactics.push_back(tactic(kDirect, scratchOf(op, node), cyclesOf(pixels * products / kProductsPerCycle, products)));
  return tactics;
}

void TunedConv::prepare(const Preparation& preparation, size_t weights, int64_t groups) {
  const std::string_view tactic = preparation.tactic();
  isWinograd_ = tactic == kWinograd || tactic == kLeanWinograd || tactic == kStridedWinograd;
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
    const bool keeps = tactic != kLeanWinograd;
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
  if (isWinograd_) {
    const bool isLeanQuicker = work.rows.stride == 1 && work.x.channels * work.y.channels > kFewPairs &&
                               work.y.pixels() < kFewPixels && filters_.spread() == 1;
    return convolveByWinograd(call, work, isLeanQuicker ? PackedFilters() : transformed_);
  }
  convolveDirectly(call, work);
}

}  // namespace ferrule::dense
