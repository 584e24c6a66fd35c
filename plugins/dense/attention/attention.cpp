#include "attention/attention.hpp"

#include <algorithm>
#include <utility>

#include "attention.kernel.h"
#include "attention/attention_codes.h"
#include "common/launch.hpp"
#include "cpu/matrices.hpp"
#include "cpu/moves.hpp"

namespace ferrule::dense {
namespace {

/// Further than any key is from a query.
constexpr int64_t kFar = INT32_MAX;

/// The positions of the inputs, and the first of the CPU's values.
enum : uint8_t { kQueries, kKeys, kValues, kMaskInput, kPastKeys, kPastValues, kLengthsInput };
enum : uint8_t { kJoins, kMasking, kSizes, kMatrixStrides = kSizes + 7, kLoops = kMatrixStrides + 10 };

/// A tensor as a stack of matrices.
struct Stacked {
  Dims dims;
  Dims strides;

  static Stacked of(const Input& input) { return {input.shape(), stridesOf(input)}; }

  /// As [N, heads, rows, width], where it has its heads side by side in three axes.
  static Stacked withHeads(Definition& op, const Input& input, int64_t heads) {
    require(input.rank() == 3 || input.rank() == 4, "its inputs must have 3 or 4 axes");
    if (input.rank() == 4) return of(input);
    require(heads >= 1, "with 3 axes, it needs q_num_heads and kv_num_heads");
    require(op, equal(input.dim(2) % heads, 0), "its last axis does not hold whole heads");
    const Expr width = input.dim(2) / heads;
    return {{input.dim(0), op.constant(heads), input.dim(1), width},
            {input.stride(0), width * input.stride(2), input.stride(1), input.stride(2)}};
  }

  Expr rows() const { return dims.end()[-2]; }
  Expr columns() const { return dims.back(); }
};

/// A tensor of keys or values, the earlier ones, and the output that joins them.
struct Cache {
  Input recent;
  Stacked recentRows;
  Input past;
  Stacked all = recentRows;
  Output present{};

  Expr pastRows() const { return past ? past.dim(2) : Expr(0); }
  Dims pastStrides() const { return past ? stridesOf(past) : recentRows.strides; }

  void declareOutput(Definition& op, const char* name) {
    for (const int axis : {0, 1, 3}) {
      if (past) require(op, equal(past.dim(axis), all.dims[axis]), "its past does not fit its keys and values");
    }
    all.dims[2] = all.dims[2] + pastRows();
    all.strides = denseStridesOf(op, all.dims);
    present = denseOutput(op, name, kFloat32, all.dims);
  }

  /// The loop of each part, and before the second where it starts.
  void appendCopies(const Definition& op, Dims& values) const {
    Dims dims = all.dims;
    dims[2] = pastRows();
    appendLoop(op, values, dims, {all.strides, pastStrides()});
    values.push_back(all.columns() * pastRows());
    appendLoop(op, values, recentRows.dims, {all.strides, recentRows.strides});
  }

  void launchJoin(Definition& op) const {
    Launch launch(op, "joinRows");
    launch.pass(past, recent, present, pastRows(), all.rows(), all.columns()).walk(all.dims);
    launch.operand(pastStrides()).operand(recentRows.strides).pass(recentRows.strides[2]).declare();
  }
};

/// Gives the output.
void* joinOnCpu(const Call& call, size_t recent, size_t past, const int64_t*& values) {
  float* present = call.output(recent).data<float>();
  StridedLoop earlier = StridedLoop::read(values);
  if (earlier.count() > 0) copyStrided(call, earlier, sizeof(float), call.input(past).data(), present);
  const int64_t start = *values++;
  StridedLoop later = StridedLoop::read(values);
  copyStrided(call, later, sizeof(float), call.input(recent).data(), present + start);
  return present;
}

void swapAxes(Dims& values) {
  std::swap(values.end()[-3], values.end()[-2]);
}

/// Declares a dense result of the shape `dims`, perhaps with its axes swapped, and gives its strides along `dims`.
Dims declareResult(Definition& op, Dims dims, bool swaps, Output& y) {
  require(!swaps || dims.size() >= 3, "it has no heads to swap");
  if (swaps) swapAxes(dims);
  y = denseOutput(op, "y", kFloat32, dims);
  Dims strides = denseStridesOf(op, dims);
  if (swaps) swapAxes(strides);
  return strides;
}

}  // namespace

/// What the tactics need to know of either form.
struct Attention::Node {
  Input q;
  Cache k;
  Cache v;
  Input mask;
  Input lengths;
  Output y{};
  bool joins = false;
  Dims stack = {};
  /// By AttentionWork::Tensor: along the stack, and then along a matrix's rows and columns.
  std::vector<Dims> strides = {};
  Expr queries = 0;
  Expr keys = 0;
  Expr depth = 0;
  Expr valueDepth = 0;
};

void Attention::fields(FieldList& field) {
  field("scale", scale);
  field("swap_axes", swapsAxes);
  if (code == kFused) {
    field("keep", keeps);
    field("fill", fill);
    field("zero_nan", zerosNan);
    return;
  }
  field("is_causal", isCausal);
  field("q_num_heads", queryHeads);
  field("kv_num_heads", keyHeads);
  field("left_window_size", leftWindow);
  field("right_window_size", rightWindow);
  field("qk_matmul_output_mode", scoresMode);
  field("softmax_precision", precision);
  field("softcap", cap);
}

/// The stack is the batch, the heads of the keys, and the heads of the queries that share one of those.
Attention::Node Attention::declareStandard(Definition& op) const {
  require(op.outputCount() <= 3, "it does not give its scores");
  require(precision == FERRULE_FLOAT32, "its softmax_precision must be float32");
  require(std::min(leftWindow, rightWindow) >= -1 && cap >= 0, "its window or its softcap is negative");
  const Input q = stridedInput(op, "q", kFloat32);
  const auto cacheOf = [&](const char* name) {
    const Input recent = stridedInput(op, name, kFloat32, {.rank = q.rank()});
    return Cache{recent, Stacked::withHeads(op, recent, keyHeads), recent};
  };
  Cache k = cacheOf("k");
  Cache v = cacheOf("v");
  const Input mask = stridedInput(op, "attn_mask", {kFloat32, kBool}, {.optional = true});
  k.past = stridedInput(op, "past_key", kFloat32, {.rank = 4, .optional = true});
  v.past = stridedInput(op, "past_value", kFloat32, {.rank = 4, .optional = true});
  Node node{q, k, v, mask, denseInput(op, "nonpad_kv_seqlen", kInt64, {.rank = 1, .optional = true})};
  require(!k.past == !v.past && !(k.past && node.lengths), "it takes both pasts or neither, and then no lengths");

  const Stacked queries = Stacked::withHeads(op, q, queryHeads);
  const Expr batch = queries.dims[0];
  const Expr heads = queries.dims[1];
  const Expr groups = k.all.dims[1];
  const Expr sharing = heads / max(groups, 1);
  const Dims dims{batch, heads, queries.rows(), v.all.columns()};
  Dims yStrides = {dims[2] * heads * dims[3], dims[3], heads * dims[3], op.constant(1)};
  if (q.rank() == 3) node.y = denseOutput(op, "y", kFloat32, {batch, dims[2], yStrides[2]});
  if (q.rank() == 4) yStrides = declareResult(op, dims, swapsAxes != 0, node.y);
  node.joins = k.past || op.outputCount() > 1;
  if (node.joins) node.k.declareOutput(op, "present_key");
  if (node.joins) node.v.declareOutput(op, "present_value");
  const Stacked& keys = node.k.all;
  const Stacked& values = node.v.all;
  require(op, equal(keys.dims[0], batch) * equal(values.dims[0], batch), "its inputs' batches differ");
  require(op, equal(values.dims[1], groups) * equal(groups * sharing, heads), "its heads do not make whole groups");
  require(op, equal(keys.columns(), queries.columns()) * equal(keys.rows(), values.rows()),
          "its keys do not fit its queries and values");
  if (node.lengths) require(op, equal(node.lengths.dim(0), batch), "it needs a length for each of the batch");

  node.stack = {batch, groups, sharing};
  node.queries = queries.rows();
  node.keys = keys.rows();
  node.depth = queries.columns();
  node.valueDepth = values.columns();
  if (mask) {
    // The keys past its end are masked.
    require(mask.rank() >= 1, "its mask is a scalar");
    require(op, less(mask.dim(-1), node.keys + 1), "its mask is longer than its keys");
    node.keys = mask.dim(-1);
  }
  const auto ofQueries = [&](const Dims& own) { return Dims{own[0], own[1] * sharing, own[1], own[2], own[3]}; };
  const auto ofKeys = [&](const Dims& own) { return Dims{own[0], own[1], op.constant(0), own[2], own[3]}; };
  node.strides = {
      ofQueries(yStrides),
      ofQueries(queries.strides),
      ofKeys(keys.strides),
      ofKeys(values.strides),
      ofQueries(strideOver(op, mask, {batch, heads, node.queries, node.keys}, "its mask does not broadcast")),
      constantsOf(op, Ints{1, 0, 0, 0, 0})};
  return node;
}

Attention::Node Attention::declareFused(Definition& op) const {
  const Input q = stridedInput(op, "q", kFloat32);
  const Input k = stridedInput(op, "transposed_k", kFloat32);
  const Input v = stridedInput(op, "v", kFloat32);
  const Input mask = stridedInput(op, "mask", {kFloat32, kBool}, {.optional = true});
  const Input absent = op.input("absent", kInt64, {.optional = true});
  require(std::min({q.rank(), k.rank(), v.rank()}) >= 2 && !absent, "it takes three stacks of matrices, and a mask");
  Node node{q, {k, Stacked::of(k), absent}, {v, Stacked::of(v), absent}, mask, absent};
  Dims scores = broadcast(op, leading(q.shape(), 2), leading(k.shape(), 2));
  scores.insert(scores.end(), {q.dim(-2), k.dim(-1)});
  scores = broadcast(op, scores, mask.shape());
  require(op, equal(q.dim(-1), k.dim(-2)) * equal(scores.back(), v.dim(-2)), "the matrices' inner dimensions differ");
  node.stack = broadcast(op, leading(scores, 2), leading(v.shape(), 2));
  node.queries = scores.end()[-2];
  node.keys = scores.back();
  node.depth = q.dim(-1);
  node.valueDepth = v.dim(-1);
  Dims dims = node.stack;
  dims.insert(dims.end(), {node.queries, node.valueDepth});
  node.strides = {declareResult(op, dims, swapsAxes != 0, node.y)};
  for (const Input& input : {q, k, v, mask, absent}) node.strides.push_back(broadcastStrides(op, input, dims.size()));
  Dims& ofKeys = node.strides[AttentionWork::kK];
  std::swap(ofKeys.end()[-2], ofKeys.back());
  return node;
}

int Attention::zeroRule() const {
  if (code == kStandard) return kZeroIfMasked;
  return zerosNan != 0 ? kZeroIfNan : kNeverZero;
}

void Attention::define(Definition& op) const {
  const Node node = code == kFused ? declareFused(op) : declareStandard(op);
  int masking = node.mask ? kAddedMask : kNoMask;
  if (node.mask.type() == kBool) masking = keeps != 0 ? kKeepsWhereTrue : kKeepsWhereFalse;
  const auto reachOf = [](int64_t window) { return window < 0 ? kFar : std::min(window, kFar); };
  // As in ONNX Runtime, a single query after a past sees all the new keys.
  const Expr isStep = equal(node.queries, 1) * less(op.constant(0), node.k.pastRows());
  const Dims sizes{node.queries,
                   node.keys,
                   node.depth,
                   node.valueDepth,
                   node.k.pastRows(),
                   reachOf(leftWindow),
                   isCausal != 0 ? isStep * kFar : reachOf(rightWindow)};

  Dims values{op.constant(node.joins ? 1 : 0), masking};
  values.insert(values.end(), sizes.begin(), sizes.end());
  for (const Dims& strides : std::span(node.strides).first(AttentionWork::kLengths))
    values.insert(values.end(), strides.end() - 2, strides.end());
  appendLoop(op, values, node.stack, node.strides);
  if (node.joins) node.k.appendCopies(op, values);
  if (node.joins) node.v.appendCopies(op, values);
  op.native<&Attention::runOnCpu>(
      {.workspace = op.workers() * attentionScratchFor(node.depth, node.valueDepth), .values = values});

  op.kernels(kAttentionKernels);
  Launch launch(op, "attend");
  launch.pass(node.q);
  for (const Cache* cache : {&node.k, &node.v}) {
    if (node.joins) cache->launchJoin(op);
    if (node.joins) launch.pass(cache->present);
    if (!node.joins) launch.pass(cache->recent);
  }
  launch.pass(node.mask, node.lengths, node.y, scale, cap, fill, masking, zeroRule());
  for (const Expr size : sizes) launch.pass(size);
  std::vector<Dims> operands = node.strides;
  // The kernel itself steps through the keys, and along each row.
  const auto take = [&](AttentionWork::Tensor tensor, int back) {
    return std::exchange(operands[tensor].end()[back], op.constant(0));
  };
  for (const auto& [tensor, back] : {std::pair{AttentionWork::kQ, -1},
                                     {AttentionWork::kK, -2},
                                     {AttentionWork::kK, -1},
                                     {AttentionWork::kV, -2},
                                     {AttentionWork::kV, -1},
                                     {AttentionWork::kMask, -1}})
    launch.pass(take(tensor, back));
  for (const auto tensor : {AttentionWork::kY, AttentionWork::kV})
    operands[tensor].back() = node.strides[tensor].back() * VALUES_PER_THREAD;
  Dims dims = node.stack;
  dims.insert(dims.end(), {node.queries, ceilDiv(node.valueDepth, VALUES_PER_THREAD)});
  launch.walk(dims);
  for (const Dims& strides : operands) launch.operand(strides);
  launch.declare();
}

void Attention::runOnCpu(const Call& call) const {
  const int64_t* next = call.abi().values + kLoops;
  const StridedLoop stack = StridedLoop::read(next);
  const bool joins = call.value(kJoins) != 0;
  void* keys = joins ? joinOnCpu(call, kKeys, kPastKeys, next) : call.input(kKeys).data();
  void* values = joins ? joinOnCpu(call, kValues, kPastValues, next) : call.input(kValues).data();
  const auto matrixOf = [&](void* data, size_t tensor) {
    return Matrix{data, call.value(kMatrixStrides + 2 * tensor), call.value(kMatrixStrides + 2 * tensor + 1)};
  };
  const bool hasLengths = code == kStandard && call.input(kLengthsInput);
  const int64_t depth = call.value(kSizes + 2);
  attend(call, {.stack = stack,
                .y = matrixOf(call.output(0).data(), AttentionWork::kY),
                .q = matrixOf(call.input(kQueries).data(), AttentionWork::kQ),
                .k = matrixOf(keys, AttentionWork::kK),
                .v = matrixOf(values, AttentionWork::kV),
                .mask = matrixOf(call.input(kMaskInput).data(), AttentionWork::kMask),
                .lengths = hasLengths ? call.input(kLengthsInput).data<int64_t>() : nullptr,
                .queries = call.value(kSizes),
                .keys = call.value(kSizes + 1),
                .depth = depth,
                .valueDepth = call.value(kSizes + 3),
                .firstPosition = call.value(kSizes + 4),
                .before = call.value(kSizes + 5),
                .after = call.value(kSizes + 6),
                .scale = std::isinf(scale) ? 1 / std::sqrt(static_cast<float>(depth)) : scale,
                .cap = cap,
                .masking = static_cast<int>(call.value(kMasking)),
                .fill = fill,
                .zeros = zeroRule()});
}

}  // namespace ferrule::dense
