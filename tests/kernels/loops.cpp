#include "cpu/loops.hpp"

#include <array>
#include <cfloat>

#include "cpu/moves.hpp"
#include "cpu/resampling.hpp"
#include "elementwise/functions.h"
#include "harness.hpp"

namespace ferrule::dense::test {
namespace {

double stepOf(const ChainStep& step, double a, double b) {
  const auto logistic = [](double x) { return 1 / (1 + std::exp(-x)); };
  const std::array<std::pair<int, double>, 22> results{
      {{kLog, std::log(a)},
       {kSin, std::sin(a)},
       {kCos, std::cos(a)},
       {kFloor, std::floor(a)},
       {kAbs, std::abs(a)},
       {kPow, static_cast<float>(std::pow(a, b))},
       {kRelu, std::max(a, 0.0)},
       {kLeakyRelu, a < 0 ? a * step.alpha : a},
       {kClip, std::clamp<double>(a, step.alpha, step.beta)},
       {kHardSigmoid, std::clamp(a * step.alpha + step.beta, 0.0, 1.0)},
       {kHardSwish, a * std::clamp(a / 6 + 0.5, 0.0, 1.0)},
       {kExp, std::exp(a)},
       {kErf, std::erf(a)},
       {kSigmoid, logistic(a)},
       {kTanh, std::tanh(a)},
       {kSwish, a * logistic(a * step.alpha)},
       {kGelu, a * (1 + std::erf(a / std::sqrt(2))) / 2},
       {kSqrt, std::sqrt(a)},
       {kSub, a - b},
       {kDiv, a / b},
       {kMax, std::isnan(a) ? a : std::max(a, b)},
       {kPRelu, a > 0 ? a : a * b}}};
  return std::ranges::find(results, step.code, &std::pair<int, double>::first)->second;
}

}  // namespace

void checkPool(Trial& trial) {
  const Sliding axis{trial.between(2, 4), trial.between(1, 3), 1, trial.between(0, 1)};
  const OwnedImages y(trial, 2, trial.between(1, 90), 3, 4);
  const OwnedImages x(trial, 2, y.channels, axis.span(3) - 1 - axis.before, axis.span(4) - axis.before);
  const bool isMax = trial.between(0, 1) == 1;
  const FerruleCall abi = trial.call();
  poolImages(plugin::Call(abi), {x, y, axis, axis, isMax, -1, -1});
  y.expect(trial, "a pool's result", 1e-6, [&](int64_t image, int64_t channel, int64_t row, int64_t column) {
    double sum = 0;
    double most = -FLT_MAX;
    int count = 0;
    for (int64_t tap = 0; tap < axis.taps * axis.taps; ++tap) {
      const int64_t down = axis.start(row) + tap / axis.taps;
      const int64_t across = axis.start(column) + tap % axis.taps;
      if (!x.has(down, across)) continue;
      sum += x.at(image, channel, down, across);
      most = std::max<double>(most, x.at(image, channel, down, across));
      ++count;
    }
    return isMax ? most : sum / count;
  });
}

void checkCopy(Trial& trial) {
  const OwnedImages y(trial, 2, trial.oneOf({1, 2, 3, 4, 17, 40}), trial.between(1, 9), trial.between(1, 40));
  const OwnedImages x(trial, 2, y.channels, y.height, y.width, trial.between(0, 1) == 1);
  StridedLoop loop;
  loop.add({y.count, {y.imageStride, x.imageStride}});
  loop.add({y.channels, {y.channelStride, x.channelStride}});
  loop.add({y.height * y.width, {y.columnStride, x.columnStride}});
  const FerruleCall abi = trial.call();
  copyStrided(plugin::Call(abi), loop, sizeof(float), x.data, y.data);
  y.expect(trial, "a copy", 0, [&](auto... place) { return x.at(place...); });
}

void checkStep(Trial& trial) {
  const int64_t code =
      trial.oneOf({kLog, kSin, kCos,     kFloor, kAbs,   kPow,  kRelu, kLeakyRelu, kClip, kHardSigmoid, kHardSwish,
                   kExp, kErf, kSigmoid, kTanh,  kSwish, kGelu, kSqrt, kSub,       kDiv,  kMax,         kPRelu});
  const std::array steps{ChainStep{static_cast<int>(code), 0, 1, 0.25F, 0.75F}};
  Cube a(trial, {2, trial.between(2, 30), trial.between(2, 70)}, static_cast<float>(trial.oneOf({1, 8, 80})));
  Cube b(trial, {1, a.shape[1], 1});
  Cube y(trial, a.shape);
  std::ranges::copy(std::array{NAN, INFINITY, 0.0F, code == kLog ? 1e-40F : 1e-6F}, a.values.begin());
  const std::array tensors{a.tensor(), b.tensor(), y.tensor()};
  const FerruleCall abi = trial.call(tensors.data(), &tensors[2]);
  runChain(plugin::Call(abi), 2, steps);
  for (size_t i = 0; i < y.values.size(); ++i) {
    const double wanted = stepOf(steps[0], a.values[i], b.values[i / a.shape[2] % a.shape[1]]);
    trial.expect("a step's result", y.values[i], wanted, std::isinf(wanted) ? 0 : 1e-6 + 2e-6 * std::abs(wanted));
  }
}

void checkReductions(Trial& trial) {
  const int64_t length = trial.between(2, 70);
  const int64_t inner = trial.oneOf({1, 1, 2, 21, 70});
  Cube x(trial, {trial.between(1, 20), length, inner}, 10);
  Cube odds(trial, x.shape);
  Cube means(trial, {x.shape[0], 1, inner});
  const std::array tensors{x.tensor(), odds.tensor(), means.tensor()};
  std::vector<float> workspace(Trial::kMostWorkers * means.values.size());
  FerruleCall abi = trial.call(tensors.data(), &tensors[1], workspace.data());
  softmaxOfRows(plugin::Call(abi), x.shape[0], length, inner);
  StridedLoop loop;
  for (const int axis : {0, 1, 2}) loop.add({x.shape[axis], {x.strides[axis], axis == 1 ? 0 : means.strides[axis]}});
  abi.outputs = &tensors[2];
  trial.expect("whether a mean has a kernel", reduceStrided(plugin::Call(abi), Reducer::kMean, loop) ? 1 : 0, 1, 0);

  for (int64_t line = 0; line < std::ssize(means.values); ++line) {
    const int64_t first = line / inner * length * inner + line % inner;
    double sum = 0;
    double powers = 0;
    for (int64_t i = first; i < first + length * inner; i += inner) {
      sum += x.values[i];
      powers += std::exp(x.values[i]);
    }
    trial.expect("a mean", means.values[line], sum / static_cast<double>(length), 1e-5);
    for (int64_t i = first; i < first + length * inner; i += inner)
      trial.expect("a softmax", odds.values[i], std::exp(x.values[i]) / powers, 2e-6);
  }
}

}  // namespace ferrule::dense::test
