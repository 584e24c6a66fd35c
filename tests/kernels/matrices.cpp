#include "cpu/matrices.hpp"

#include <numeric>

#include "attention/attention_codes.h"
#include "harness.hpp"

namespace ferrule::dense::test {
namespace {

/// Two matrices of noise, which may be transposed in memory.
struct OwnedStack : Matrix {
  OwnedStack(Trial& trial, int64_t rows, int64_t columns, bool mayBeTransposed = true)
      : size(rows * columns), values(trial.noise(2 * size)) {
    const bool isTransposed = mayBeTransposed && trial.between(0, 1) == 1;
    static_cast<Matrix&>(*this) = {values.data(), isTransposed ? 1 : columns, isTransposed ? rows : 1};
  }

  float& at(int64_t matrix, int64_t row, int64_t column) {
    return values[matrix * size + row * rowStride + column * columnStride];
  }

  int64_t size;
  std::vector<float> values;
};

}  // namespace

void checkProduct(Trial& trial) {
  const int64_t rows = trial.oneOf({1, 2, 7, 13, 30});
  const int64_t depth = trial.oneOf({1, 5, 33, 33, 530});
  const int64_t columns = trial.oneOf({1, 2, 9, 16, 48, 70, 150});
  OwnedStack a(trial, rows, depth);
  OwnedStack b(trial, depth, columns);
  OwnedStack y(trial, rows, columns, false);
  MatrixProduct work{{}, y, a, b, rows, depth, columns};
  work.stack.add({2, {y.size, a.size, b.size}});
  std::vector<std::byte> workspace(Trial::kMostWorkers * kProductScratch);
  const FerruleCall abi = trial.call(nullptr, nullptr, workspace.data());
  multiplyMatrices(plugin::Call(abi), work);
  for (int64_t i = 0; i < 2 * y.size; ++i) {
    double sum = 0;
    for (int64_t k = 0; k < depth; ++k)
      sum += a.at(i / y.size, i % y.size / columns, k) * b.at(i / y.size, k, i % columns);
    trial.expect("a product", y.values[i], sum, 5e-5);
  }
}

void checkAttention(Trial& trial) {
  AttentionWork work{.queries = trial.oneOf({1, 5, 16, 37, 70}),
                     .keys = trial.oneOf({1, 7, 20, 110}),
                     .depth = trial.oneOf({1, 8, 19}),
                     .valueDepth = trial.oneOf({1, 7, 17}),
                     .before = trial.oneOf({1000, 1000, 3}),
                     .after = trial.oneOf({1000, 1000, 0, 2}),
                     .scale = static_cast<float>(trial.oneOf({1, 8})),
                     .masking = static_cast<int>(trial.oneOf({kNoMask, kAddedMask})),
                     .zeros = kZeroIfMasked};
  OwnedStack q(trial, work.queries, work.depth);
  OwnedStack k(trial, work.keys, work.depth);
  OwnedStack v(trial, work.keys, work.valueDepth);
  OwnedStack mask(trial, work.queries, work.keys);
  OwnedStack y(trial, work.queries, work.valueDepth, false);
  std::ranges::replace_if(mask.values, [](float each) { return each < -0.5F; }, -INFINITY);
  mask.rowStride *= trial.between(0, 1);
  std::tie(work.y, work.q, work.k, work.v, work.mask) =
      std::tuple<Matrix, Matrix, Matrix, Matrix, Matrix>(y, q, k, v, mask);
  work.stack.add({2, {y.size, q.size, k.size, v.size, mask.size}});
  std::vector<std::byte> workspace(Trial::kMostWorkers * attentionScratchFor(work.depth, work.valueDepth));
  const FerruleCall abi = trial.call(nullptr, nullptr, workspace.data());
  attend(plugin::Call(abi), work);

  for (int64_t row = 0; row < 2 * work.queries; ++row) {
    const int64_t matrix = row / work.queries;
    const int64_t query = row % work.queries;
    std::vector<double> weights(work.keys);
    for (int64_t key = std::max<int64_t>(query - work.before, 0); key < std::min(query + work.after + 1, work.keys);
         ++key) {
      double score = work.masking == kAddedMask ? mask.at(matrix, query, key) : 0;
      for (int64_t i = 0; i < work.depth; ++i) score += work.scale * q.at(matrix, query, i) * k.at(matrix, key, i);
      weights[key] = std::exp(score);
    }
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (int64_t i = 0; i < work.valueDepth; ++i) {
      double sum = 0;
      for (int64_t key = 0; key < work.keys; ++key) sum += weights[key] * v.at(matrix, key, i);
      trial.expect("attention", y.at(matrix, query, i), total > 0 ? sum / total : 0, 2e-5);
    }
  }
}

void checkNormalization(Trial& trial) {
  const int64_t rows = trial.between(1, 9);
  const int64_t runs = trial.oneOf({2, 17, 70});
  const int64_t run = trial.oneOf({1, 1, 5, 67});
  Cube x(trial, {rows, runs, run}, 10);
  Cube scales(trial, {1, 1, runs});
  Cube biases(trial, scales.shape);
  Cube y(trial, x.shape);
  const Normalization work{rows, runs * run, run, runs, 0.5F, trial.between(0, 1) == 1};
  const std::array tensors{x.tensor(), scales.tensor(), biases.tensor(), y.tensor()};
  const FerruleCall abi = trial.call(tensors.data(), &tensors[3]);
  normalizeRows(plugin::Call(abi), work);
  for (int64_t row = 0; row < rows; ++row) {
    const auto own = std::span(x.values).subspan(row * work.length, work.length);
    const auto length = static_cast<double>(work.length);
    const double mean = work.hasMean ? std::accumulate(own.begin(), own.end(), 0.0) / length : 0;
    double variance = work.epsilon;
    for (const float each : own) variance += (each - mean) * (each - mean) / length;
    for (int64_t i = 0; i < work.length; ++i) {
      const double wanted = (own[i] - mean) / std::sqrt(variance) * scales.values[i / run] + biases.values[i / run];
      trial.expect("a normalized element", y.values[row * work.length + i], wanted, 1e-5);
    }
  }
}

}  // namespace ferrule::dense::test
