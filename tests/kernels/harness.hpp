/// Runs the dense operators' CPU kernels with no runtime round them, so that they can be built for another processor.
#pragma once

#include <ferrule/plugin/call.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

#include "cpu/images.hpp"

namespace ferrule::dense::test {

/// What is in the gaps between pixels, and must stay there.
inline constexpr float kUntouched = -77;

class Trial {
 public:
  explicit Trial(int seed) : seed_(seed), random_(seed) {}

  int64_t between(int64_t least, int64_t most) { return std::uniform_int_distribution<int64_t>(least, most)(random_); }
  int64_t oneOf(std::initializer_list<int64_t> choices) { return choices.begin()[between(0, std::ssize(choices) - 1)]; }

  std::vector<float> noise(int64_t count, float bound = 1) {
    std::vector<float> values(count);
    for (float& value : values) value = std::uniform_real_distribution<float>(-bound, bound)(random_);
    return values;
  }

  /// Prints the first few that differ.
  void expect(const char* what, double actual, double wanted, double tolerance) {
    if (actual == wanted || std::abs(actual - wanted) <= tolerance || (std::isnan(actual) && std::isnan(wanted)))
      return;
    if (failures++ < 3) std::printf("seed %d: %s is %g, not %g\n", seed_, what, actual, wanted);
  }

  /// Its tasks run last to first, with the workers in turn.
  FerruleCall call(const DLTensor* inputs = nullptr, const DLTensor* outputs = nullptr, void* workspace = nullptr) {
    const auto inTurn = [](const FerruleCall* self, int64_t count, FerruleTask task, void* user) {
      while (count-- > 0) task(user, count, static_cast<int32_t>(count % self->workers));
    };
    return {inputs, outputs, nullptr, workspace, nullptr, nullptr, static_cast<int32_t>(between(1, kMostWorkers)),
            inTurn};
  }

  static constexpr int64_t kMostWorkers = 3;
  int failures = 0;

 private:
  int seed_;
  std::mt19937 random_;
};

/// Noise, in memory that ends with its last element.
struct OwnedImages : Images {
  OwnedImages(Trial& trial, int64_t images, int64_t depth, int64_t rows, int64_t columns, bool isPlanar = false) {
    const int64_t pitch = isPlanar ? 1 : depth + trial.oneOf({0, 0, 3, 16});
    const int64_t area = rows * columns;
    static_cast<Images&>(*this) = {
        nullptr,         images, depth, rows, columns, area * (isPlanar ? depth : pitch), isPlanar ? area : 1,
        columns * pitch, pitch};
    memory = trial.noise(images * imageStride - (isPlanar ? 0 : pitch - depth));
    data = memory.data();
    for (int64_t i = 0; !isPlanar && i < std::ssize(memory); ++i)
      memory[i] = i % pitch < depth ? memory[i] : kUntouched;
  }

  float& at(int64_t image, int64_t channel, int64_t row, int64_t column) const {
    return pixel(image, row, column)[channel * channelStride];
  }
  bool has(int64_t row, int64_t column) const { return row >= 0 && row < height && column >= 0 && column < width; }

  /// Compares each element with `wanted(image, channel, row, column)`.
  template <class Wanted>
  void expect(Trial& trial, const char* what, double tolerance, const Wanted& wanted) const {
    for (int64_t i = 0; i < std::ssize(memory); ++i) {
      const int64_t place = i / columnStride;
      const int64_t channel = i % columnStride;
      trial.expect(what, memory[i],
                   channel < channels ? wanted(place / width / height, channel, place / width % height, place % width)
                                      : kUntouched,
                   tolerance);
    }
  }

  std::vector<float> memory;
};

/// Dense, with three axes.
struct Cube {
  Cube(Trial& trial, std::array<int64_t, 3> dims, float bound = 1)
      : shape(dims), strides{dims[1] * dims[2], dims[2], 1}, values(trial.noise(dims[0] * dims[1] * dims[2], bound)) {}

  DLTensor tensor() { return {values.data(), {kDLCPU, 0}, 3, {kDLFloat, 32, 1}, shape.data(), strides.data()}; }

  std::array<int64_t, 3> shape;
  std::array<int64_t, 3> strides;
  std::vector<float> values;
};

void checkConvolution(Trial& trial);
void checkPool(Trial& trial);
void checkCopy(Trial& trial);
void checkStep(Trial& trial);
void checkReductions(Trial& trial);
void checkProduct(Trial& trial);
void checkAttention(Trial& trial);
void checkNormalization(Trial& trial);

}  // namespace ferrule::dense::test
