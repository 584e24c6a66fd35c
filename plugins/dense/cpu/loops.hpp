/// Loops over tensors of any strides, and the CPU's kernels that need no more than that.
#pragma once

#include <ferrule/plugin/call.hpp>

#include <array>
#include <bitset>
#include <cstdint>
#include <span>

#include "cpu/images.hpp"

namespace ferrule::dense {

/// The most tensors that a chain of elementwise steps reads, and the most steps.
inline constexpr int kMostChainInputs = 8;
inline constexpr int kMostChainSteps = 8;

/// The axes of some tensors of one shape. The first tensor is the one whose order the loop follows.
class StridedLoop {
 public:
  using Offsets = std::array<int64_t, kMostChainInputs + 1>;

  struct Axis {
    int64_t size = 1;
    Offsets strides = {};
  };

  /// An axis of one element is left out.
  void add(const Axis& axis);
  /// Makes these the last axes, in place of `simplify`.
  void endWith(const Axis& rows, const Axis& columns);
  /// Orders the axes by the first tensor's strides, merges those that every tensor has in one piece, and leaves at
  /// least two: the rows and the columns.
  void simplify();
  /// Makes the axis along which `tensor` is contiguous the rows, unless it is the columns.
  void takeAsRows(size_t tensor);

  int64_t count() const { return count_; }
  size_t rank() const { return rank_; }
  const Axis& rows() const { return axes_[rank_ - 2]; }
  const Axis& columns() const { return axes_[rank_ - 1]; }
  /// Where each tensor has element `index` of the axes before the last `skipped`.
  Offsets offsetsOf(int64_t index, size_t skipped) const;

 private:
  std::array<Axis, FERRULE_MAX_RANK> axes_;
  size_t rank_ = 0;
  int64_t count_ = 1;
};

/// The loop's first tensor is `to`, and its second `from`. The elements have four bytes.
void copyStrided(const plugin::Call& call, StridedLoop& loop, const float* from, float* to);

/// One operator of a chain. Its operands are the call's inputs and then the earlier steps' results, by their position.
struct ChainStep {
  int code = 0;  ///< An ElementwiseCode.
  int a = 0;
  int b = 0;
  float alpha = 0;
  float beta = 0;
};

/// Whether a step may have this code.
bool isChainCode(int code);

/// Some inputs are images whose pixels are repeated `factor` times along both axes.
struct Upsampling {
  std::bitset<kMostChainInputs> inputs;
  int64_t factor = 1;
};

/// Writes the last step's result to the call's output. Its first `inputs` inputs broadcast to that.
void runChain(const plugin::Call& call, int inputs, std::span<const ChainStep> steps,
              const Upsampling& upsampling = {});

enum class Reducer : uint8_t { kSum, kMean, kMax };

/// The loop's tensors are `x` and `y`, whose stride is 0 along the reduced axes. Gives false for
/// strides that it has no kernel for. The workspace has a float for each worker and each output.
bool reduceStrided(const plugin::Call& call, Reducer reducer, StridedLoop& loop);

/// Of a dense tensor of the shape [outer, length, inner], along its second axis.
void softmaxOfRows(const plugin::Call& call, int64_t outer, int64_t length, int64_t inner);

}  // namespace ferrule::dense
