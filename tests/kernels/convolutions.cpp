#include "cpu/convolution.hpp"
#include "harness.hpp"

namespace ferrule::dense::test {
namespace {

enum class Kind : uint8_t { kDirect, kPlanar, kDepthwise, kWinograd, kLeanWinograd, kStridedWinograd };

Epilogue epilogueOf(Trial& trial) {
  Epilogue epilogue{static_cast<Epilogue::Curve>(trial.between(0, 4)),
                    static_cast<Epilogue::Residual>(trial.between(0, 2))};
  epilogue.least = epilogue.curve == Epilogue::kLeaky ? 0.1F : 0;
  epilogue.most = trial.between(0, 1) == 0 ? 0.75F : INFINITY;
  if (epilogue.curve != Epilogue::kNone) {
    epilogue.isGated = trial.between(0, 1) == 1;
    epilogue.slope = trial.between(0, 2) == 0 ? 0.7F : 1;
    epilogue.intercept = trial.between(0, 3) == 0 ? 0.5F : 0;
    epilogue.offset = trial.between(0, 3) == 0 ? 1 : 0;
  }
  if (trial.between(0, 3) == 0) std::tie(epilogue.scale, epilogue.shift) = std::pair(0.5F, -1.0F);
  return epilogue;
}

double finished(const Epilogue& epilogue, double sum, double residual) {
  const double x = sum + (epilogue.residual == Epilogue::kBeforeCurve ? residual : 0);
  double y = epilogue.slope * x + epilogue.intercept;
  if (epilogue.curve == Epilogue::kClamp) y = std::clamp<double>(y, epilogue.least, epilogue.most);
  if (epilogue.curve == Epilogue::kSigmoid) y = 1 / (1 + std::exp(-y));
  if (epilogue.curve == Epilogue::kErf) y = std::erf(y);
  if (epilogue.curve == Epilogue::kLeaky && y < 0) y *= epilogue.least;
  y = (y + epilogue.offset) * (epilogue.isGated ? x : 1);
  return y * epilogue.scale + epilogue.shift + (epilogue.residual == Epilogue::kLast ? residual : 0);
}

Sliding slidingOf(Trial& trial, Kind kind) {
  Sliding axis{trial.oneOf({1, 1, 2, 3, 3, 5, 7}), trial.oneOf({1, 1, 2, 2, 3}), trial.oneOf({1, 1, 1, 2})};
  if (kind >= Kind::kWinograd)
    axis = kind == Kind::kStridedWinograd ? Sliding{3, 2} : Sliding{3, 1, trial.oneOf({1, 1, 2, 3})};
  axis.before = trial.between(0, axis.span(1) - 1);
  return axis;
}

FilterShape shapeOf(Trial& trial, Kind kind, int64_t taps) {
  FilterShape shape{1, trial.oneOf({1, 7, 8, 16, 24, 31, 40, 48, 70, 100}), trial.oneOf({5, 8, 16, 18, 33, 70}), taps};
  if (kind == Kind::kDirect) shape.groups = trial.oneOf({1, 1, 3});
  if (kind == Kind::kPlanar) shape.channels = trial.between(1, kFewChannels);
  if (kind == Kind::kDepthwise) {
    shape.channels = trial.oneOf({1, 1, 2, 4, 8});
    shape.filters = ceilDiv(shape.filters, shape.channels) * shape.channels;
  }
  if (kind == Kind::kStridedWinograd) shape.channels = trial.oneOf({16, 48});
  shape.channelStride = taps;
  shape.filterStride = taps * shape.channels;
  return shape;
}

}  // namespace

void checkConvolution(Trial& trial) {
  const auto kind = static_cast<Kind>(trial.between(0, 5));
  const Sliding rows = slidingOf(trial, kind);
  const Sliding columns = slidingOf(trial, kind);
  const FilterShape shape = shapeOf(trial, kind, rows.taps * columns.taps);
  const int64_t filters = shape.groups * shape.filters;
  const int64_t height = trial.between(1, 9);
  const int64_t width = trial.between(1, shape.channels <= kFewChannels ? 40 : 14);
  const auto inputSide = [&](const Sliding& axis, int64_t steps) {
    return std::max<int64_t>(axis.span(steps) - axis.before - trial.between(0, axis.span(1) - 1), 1);
  };
  const int64_t inputHeight = inputSide(rows, height);
  const OwnedImages x(trial, trial.between(1, 2), kind == Kind::kDepthwise ? filters : shape.groups * shape.channels,
                      inputHeight, inputSide(columns, width), kind == Kind::kPlanar);
  const OwnedImages y(trial, x.count, filters, height, width);
  const OwnedImages residual(trial, x.count, filters, height, width);
  if (trial.between(0, 5) == 0) x.at(0, 0, x.height / 2, x.width / 2) = trial.between(0, 1) == 0 ? NAN : INFINITY;
  const std::vector<float> weights =
      trial.noise(filters * shape.filterStride, 2 / std::sqrt(static_cast<float>(shape.filterStride)));
  const std::vector<float> bias = trial.noise(filters);
  const Epilogue epilogue = epilogueOf(trial);

  PackedFilters packed = packForDirect(shape, weights.data(), bias.data());
  int64_t scratch = directScratchFor(rows.span(1) * columns.span(width) * shape.channels, width, shape.taps) +
                    trial.oneOf({0, kDirectScratch});
  if (kind == Kind::kDepthwise) {
    packed = PackedFilters(shape, PackedFilters::kByTap, 1, bias.data());
    packed.pack(weights.data());
  }
  if (kind >= Kind::kWinograd) {
    packed = PackedFilters(shape, PackedFilters::kByChannel, kind == Kind::kLeanWinograd ? 1 : spreadFor(shape),
                           bias.data());
    packed.pack(weights.data());
    scratch = winogradScratch(shape.channels, shape.filters);
  }
  std::vector<float> restored(weights.size());
  packed.unpack(restored.data());
  trial.expect("whether the weights come back", restored == weights ? 1 : 0, 1, 0);

  struct alignas(64) Line {};
  std::vector<Line> workspace(Trial::kMostWorkers * scratch / sizeof(Line));
  const FerruleCall abi = trial.call(nullptr, nullptr, workspace.data());
  const plugin::Call call(abi);
  const ConvolutionWork work{
      x,        y,       epilogue.residual != Epilogue::kNoResidual ? static_cast<const Images&>(residual) : Images(),
      rows,     columns, packed,
      epilogue, scratch};
  if (kind == Kind::kDepthwise) convolveDepthwise(call, work);
  if (kind <= Kind::kPlanar) convolveDirectly(call, work);
  if (kind >= Kind::kWinograd)
    convolveByWinograd(call, work,
                       kind == Kind::kLeanWinograd ? PackedFilters() : transformForWinograd(packed, rows.stride));

  y.expect(trial, "a convolution's result", 5e-5, [&](int64_t image, int64_t filter, int64_t row, int64_t column) {
    double sum = bias[filter];
    const int64_t firstChannel = filter / (kind == Kind::kDepthwise ? shape.channels : shape.filters) * shape.channels;
    for (int64_t tap = 0; tap < shape.taps; ++tap) {
      const int64_t down = rows.start(row) + tap / columns.taps * rows.dilation;
      const int64_t across = columns.start(column) + tap % columns.taps * columns.dilation;
      for (int64_t channel = 0; x.has(down, across) && channel < shape.channels; ++channel)
        sum += x.at(image, firstChannel + channel, down, across) *
               weights[filter * shape.filterStride + channel * shape.taps + tap];
    }
    return finished(epilogue, sum, residual.at(image, filter, row, column));
  });
}

}  // namespace ferrule::dense::test
