#include "window/conv_chain.hpp"

#include <optional>

namespace ferrule::dense {
namespace {

/// A layer makes about so many pixels at a time, in no more than so many rows.
constexpr int64_t kPixelsAtOnce = 384;
constexpr int64_t kMostRowsAtOnce = 8;

/// The tactic's values are these, and then those of each layer.
constexpr size_t kWorkerBytes = 0;
constexpr size_t kScratchBytes = 1;
constexpr size_t kSharedValues = 2;
/// A layer's values start with its two Slidings. Its results are kept in a ring of rows, unless it is the last.
enum LayerValue : uint8_t { kHeight = 2 * Sliding::kValues, kWidth, kRowsAtOnce, kRingRows, kRingStart, kLayerValues };

/// Makes some rows of one image, and on demand the rows of each layer that they need.
class RowPipeline {
 public:
  RowPipeline(const ConvChain& chain, const Call& call, int64_t image, int worker)
      : chain_(chain), scratch_(call.workspace() + worker * call.value(kWorkerBytes)) {
    const auto imageOf = [&](TensorView tensor) {
      Images one = Images::of(tensor);
      one.data = one.pixel(image, 0, 0);
      one.count = 1;
      return one;
    };
    Images x = imageOf(call.input(0));
    for (int64_t i = 0; i < chain.length; ++i) {
      const ConvChain::Layer& layer = chain.layers[i];
      const size_t values = kSharedValues + i * kLayerValues;
      const int64_t channels = call.input(2 * i + 2).dim(0);
      const int64_t width = call.value(values + kWidth);
      Images y{reinterpret_cast<float*>(scratch_ + call.value(values + kRingStart)),
               1,
               channels,
               call.value(values + kHeight),
               width,
               0,
               1,
               width * channels,
               channels,
               call.value(values + kRingRows)};
      if (i + 1 == chain.length) y = imageOf(call.output(0));
      const Images residual =
          layer.fused.epilogue.residual != Epilogue::kNoResidual ? imageOf(call.input(1)) : Images();
      stages_[i].emplace(
          ConvolutionWork{x, y, residual, Sliding::of(call, values), Sliding::of(call, values + Sliding::kValues),
                          layer.tuned.filters(), layer.fused.epilogue, call.value(kScratchBytes)},
          call.value(values + kRowsAtOnce));
      x = y;
    }
  }

  void make(Share rows) {
    for (int64_t layer = chain_.length, first = rows.first; layer-- > 0;) {
      stages_[layer]->nextRow = first;
      first = std::max<int64_t>(stages_[layer]->work.rows.start(first), 0);
    }
    makeUpTo(chain_.length - 1, rows.end);
  }

 private:
  struct Stage {
    ConvolutionWork work;
    int64_t rowsAtOnce;
    int64_t nextRow = 0;
  };

  void makeUpTo(int64_t layer, int64_t endRow) {
    Stage& stage = *stages_[layer];
    const Images& y = stage.work.y;
    while (stage.nextRow < endRow) {
      Share rows(stage.nextRow, std::min(stage.nextRow + stage.rowsAtOnce, endRow));
      if (y.ringRows != 0) rows.end = std::min(rows.end, (rows.first / y.ringRows + 1) * y.ringRows);
      const Sliding& down = stage.work.rows;
      if (layer > 0)
        makeUpTo(layer - 1, std::min(down.start(rows.first) + down.span(rows.size()), stage.work.x.height));
      // A kernel writes as if all the rows were there.
      ConvolutionWork work = stage.work;
      work.y.data = y.pixel(0, rows.first, 0) - rows.first * y.rowStride;
      if (chain_.layers[layer].tuned.isDepthwise()) {
        convolveRowsDepthwise(work, rows);
      } else {
        convolveRowsDirectly(work, rows, scratch_);
      }
      stage.nextRow = rows.end;
    }
  }

  const ConvChain& chain_;
  std::byte* scratch_;
  std::array<std::optional<Stage>, ConvChain::kMostLayers> stages_;
};

}  // namespace

void ConvChain::fields(FieldList& field) {
  static const std::vector<std::string> kNames = [] {
    std::vector<std::string> names;
    for (size_t i = 0; i < kMostLayers; ++i)
      Layer().fields([&](const char* name, auto& /*member*/) { names.push_back(std::to_string(i) + "." + name); });
    return names;
  }();
  field.required("length", length);
  auto name = kNames.begin();
  for (Layer& layer : layers)
    layer.fields([&](const char* /*own*/, auto& member) { field((name++)->c_str(), member); });
}

void ConvChain::setUp(const FerruleHost& /*host*/) {
  require(length >= 1 && length <= std::ssize(layers), "it has no layer, or too many");
  for (int64_t i = 0; i < length; ++i) {
    Layer& layer = layers[i];
    layer.fused.setUp();
    require(i + 1 == length || layer.fused.epilogue.residual == Epilogue::kNoResidual,
            "only its last layer may have a residual");
    require(layer.group == 1 || (layer.group > 1 && layer.readsAnyLayout == 0), "a layer's groups are invalid");
  }
}

void ConvChain::prepare(const Preparation& preparation) {
  for (int64_t i = 0; i < length; ++i) layers[i].tuned.prepare(preparation, 2 * i + 2, layers[i].group);
}

void ConvChain::define(Definition& op) const {
  constexpr TensorLayout kLayout = TensorLayout::kChannelsLast;
  const Input x = inputIn(op, kFloat32, layers[0].readsAnyLayout != 0 ? TensorLayout::kPlanar : kLayout);
  require(x.rank() == 4, "it takes images of two dimensions");
  const bool hasResidual = layers[length - 1].fused.epilogue.residual != Epilogue::kNoResidual;
  const Input residual = denseInput(op, "residual", kFloat32, {.rank = 4, .optional = !hasResidual, .layout = kLayout});

  Dims dims = x.shape();
  Dims values(kSharedValues, op.constant(0));
  Expr ringBytes = op.constant(0);
  for (const Layer& layer : std::span(layers).first(length)) {
    const Input weights = denseInput(op, "w", kFloat32, {.rank = 4});
    const Input bias = denseInput(op, "b", kFloat32, {.rank = 1, .optional = true});
    TunedConv::Node node{dims[0], weights, bias, layer.group,
                         layer.window.axesOver(op, dims, {weights.dim(2), weights.dim(3)})};
    require(TunedConv::suits(node), "it needs constant weights");
    require(op, equal(dims[1], weights.dim(1) * layer.group), "its weights do not fit the channels");
    for (WindowAxis& axis : node.axes) layer.window.convolveAlong(op, axis);
    const WindowAxis& down = node.axes[0];
    const Expr rowsAtOnce = min(ceilDiv(op.constant(kPixelsAtOnce), max(node.axes[1].steps, 1)), kMostRowsAtOnce);
    if (&layer != layers.data()) {
      const Expr ringRows = (rowsAtOnce - 1) * down.stride + down.reach();
      values.insert(values.end(), {ringRows, ringBytes});
      ringBytes = ringBytes + ceilDiv(ringRows * dims[3] * dims[1], kBlock) * (kBlock * 4);
    }
    dims = {dims[0], weights.dim(0), down.steps, node.axes[1].steps};
    requireIndexable(op, dims);
    values[kScratchBytes] = max(values[kScratchBytes], TunedConv::scratchOf(op, node));
    std::ranges::copy(slidingValues(op, node.axes), std::back_inserter(values));
    values.insert(values.end(), {dims[2], dims[3], rowsAtOnce});
  }
  values.insert(values.end(), 2, op.constant(0));
  // The rings come after the kernels' scratch.
  for (size_t i = kSharedValues + kRingStart; i < values.size(); i += kLayerValues)
    values[i] = values[i] + values[kScratchBytes];
  values[kWorkerBytes] = values[kScratchBytes] + ringBytes;

  for (int axis = 0; residual && axis < 4; ++axis)
    require(op, equal(residual.dim(axis), dims[axis]), "its residual has another shape");
  OutputOptions options{.layout = kLayout};
  if (residual) options.overwrites = {residual};
  op.output("y", kFloat32, dims, options);
  op.native<&ConvChain::runOnCpu>(
      {.name = TunedConv::kByRows, .workspace = op.workers() * values[kWorkerBytes], .values = values});
}

void ConvChain::runOnCpu(const Call& call) const {
  const int64_t height = call.output(0).dim(2);
  const int64_t rows = call.output(0).dim(0) * height;
  // Each task computes again the rows that its first windows share with the task before it, so there are few.
  constexpr int64_t kLeastRows = 64;
  const int64_t tasks = std::min(rows, call.workers() * std::clamp<int64_t>(rows / call.workers() / kLeastRows, 1, 4));
  call.parallelFor(tasks, [&](int64_t task, int worker) {
    for (Share share(rows, tasks, task); share.size() > 0;) {
      const int64_t image = share.first / height;
      const int64_t end = std::min(share.end, (image + 1) * height);
      RowPipeline(*this, call, image, worker).make({share.first - image * height, end - image * height});
      share.first = end;
    }
  });
}

}  // namespace ferrule::dense
