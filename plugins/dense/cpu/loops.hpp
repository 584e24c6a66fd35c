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

  /// For each tensor, where each column is.
  using OffsetTables = std::array<std::array<int32_t, 256>, kMostChainInputs + 1>;

  static constexpr int64_t kByTable = INT32_MIN;

  struct Axis {
    int64_t size = 1;
    Offsets strides = {};
  };

  /// From a tactic's values, as `appendLoop` wrote them. It moves `values` past them.
  static StridedLoop read(const int64_t*& values);

  /// An axis of one element is left out.
  void add(const Axis& axis);
  /// Makes these the last axes, in place of `simplify`.
  void endWith(const Axis& rows, const Axis& columns);
  /// Orders the axes by the first tensor's strides, merges those that every tensor has in one piece, and leaves at
  /// least two: the rows and the columns.
  void simplify();
  /// Makes the axis along which `tensor` is contiguous the rows, unless it is the columns.
  void takeAsRows(size_t tensor);

  /// Where the rows and columns are few, makes one axis of as many of the last as fit into a table, provided that the
  /// first tensor is contiguous along them. A tensor that needs its table then has the stride kByTable along them.
  void flatten(size_t tensors, OffsetTables& tables);

  int64_t count() const { return count_; }
  size_t rank() const { return rank_; }
  const Axis& rows() const { return axes_[rank_ - 2]; }
  const Axis& columns() const { return axes_[rank_ - 1]; }
  /// Where each tensor has element `index` of the axes before the last `skipped`.
  Offsets offsetsOf(int64_t index, size_t skipped) const;
  /// Whether a block of so many rows and columns of the tensor is in one piece.
  bool isContiguous(size_t tensor, int64_t height, int64_t width) const;

 private:
  std::array<Axis, FERRULE_MAX_RANK> axes_;
  size_t rank_ = 0;
  int64_t count_ = 1;
};

/// Cuts a loop's rows and columns into blocks.
class Blocks {
 public:
  Blocks(const StridedLoop& loop, int64_t rows, int64_t columns)
      : loop_(loop),
        rows_(rows),
        columns_(columns),
        down_(ceilDiv(loop.rows().size, rows)),
        across_(ceilDiv(loop.columns().size, columns)) {}

  int64_t count() const { return loop_.count() / (loop_.rows().size * loop_.columns().size) * down_ * across_; }

  /// Calls `visit(offsetOf, first row, rows, columns)` for each of them.
  template <class Visit>
  void forEach(const Share& share, const Visit& visit) const {
    const StridedLoop::Axis& rows = loop_.rows();
    const StridedLoop::Axis& columns = loop_.columns();
    int64_t sheet = share.first / across_ / down_;
    int64_t row = share.first / across_ % down_ * rows_;
    int64_t column = share.first % across_ * columns_;
    StridedLoop::Offsets corner = loop_.offsetsOf(sheet, 2);
    for (int64_t left = share.size(); left > 0; --left) {
      const auto offsetOf = [&](size_t tensor) {
        return corner[tensor] + row * rows.strides[tensor] + column * columns.strides[tensor];
      };
      visit(offsetOf, row, std::min(rows_, rows.size - row), std::min(columns_, columns.size - column));
      column += columns_;
      if (column < columns.size) continue;
      column = 0;
      row += rows_;
      if (row < rows.size) continue;
      row = 0;
      corner = loop_.offsetsOf(++sheet, 2);
    }
  }

 private:
  const StridedLoop& loop_;
  int64_t rows_;
  int64_t columns_;
  int64_t down_;
  int64_t across_;
};

/// An axis of the call's output, counted from the end, and of its first `inputs` inputs, which broadcast to that.
StridedLoop::Axis broadcastAxis(const plugin::Call& call, int inputs, int back);
/// All of them, simplified.
StridedLoop broadcastLoop(const plugin::Call& call, int inputs);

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

/// Brings each row of the call's dense input to a mean of 0 and a variance of 1, and then scales and shifts it by its
/// next two inputs, of which the last may be absent.
struct Normalization {
  int64_t rows;
  int64_t length;
  int64_t run;     ///< So many neighbours share a scale and a bias.
  int64_t scales;  ///< The runs take these in turn. They are those of a whole number of rows.
  float epsilon;
  bool hasMean;  ///< Otherwise the mean is taken to be 0.
};

void normalizeRows(const plugin::Call& call, const Normalization& work);

/// Whether `mapTyped` has this ElementwiseCode for operands of that type.
bool isTypedCode(int code, DataType type);
/// One operator on the call's first `inputs` inputs, which broadcast to its output.
void mapTyped(const plugin::Call& call, int code, int inputs);

/// Whether `convertTyped` reads and writes this type.
bool isConvertible(DataType type);
void convertTyped(const plugin::Call& call);

}  // namespace ferrule::dense
