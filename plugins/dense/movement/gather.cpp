#include "movement/gather.hpp"

#include "common/elements.h"
#include "common/launch.hpp"
#include "cpu/moves.hpp"
#include "gather.kernel.h"
#include "movement/copy.hpp"

namespace ferrule::dense {
namespace {

constexpr Types kIndexTypes{kInt32, kInt64};

/// `values`, with `replacement` in place of the one at `axis`.
Dims spliced(Dims values, int axis, const Dims& replacement) {
  values.insert(values.erase(values.begin() + axis), replacement.begin(), replacement.end());
  return values;
}

/// Its values are the fault's code, whether it scatters, the stride between an element's indices, how many those are,
/// the size and the stride of each one's axis, and the loop.
void moveOnCpu(const Call& call) {
  const bool scatters = call.value(1) != 0;
  const std::span axes(call.abi().values + 4, 2 * call.value(3));
  const int64_t* next = axes.data() + axes.size();
  IndexedMove move{.loop = StridedLoop::read(next),
                   .axes = axes,
                   .indexStride = call.value(2),
                   .list = scatters ? call.input(2) : call.output(0),
                   .table = scatters ? call.output(0) : call.input(0),
                   .indices = call.input(1),
                   .scatters = scatters};
  if (const std::optional<int64_t> wrong = moveByIndices(call, move))
    call.fault(static_cast<int32_t>(call.value(0)), *wrong);
}

/// Where the elements of a list of the shape `dims` are in a table.
struct Indexing {
  Dims dims;
  Dims tableStrides;  ///< Along `dims`, as are the next.
  Dims indexStrides;
  Dims axisSizes;  ///< Of the table's axes that have an index.
  Dims axisStrides;
  Expr indexStride = 0;

  void declareTactics(Definition& op, const Input& from, const Input& indices, const Output& to,
                      const Dims& listStrides, int scatters) const {
    const int fault = op.fault("index {} is out of range");
    Dims values{op.constant(fault), scatters, indexStride, axisSizes.size()};
    for (size_t i = 0; i < axisSizes.size(); ++i) values.insert(values.end(), {axisSizes[i], axisStrides[i]});
    appendLoop(op, values, dims, {listStrides, tableStrides, indexStrides});
    op.native<moveOnCpu>({.values = values});
    op.kernels(kGatherKernels);
    Launch launch(op, "moveByIndices");
    launch.pass(from, indices, to, Arg::report(), fault, scatters, elementSizeOf(from), indices.type());
    launch.pass(std::ssize(axisSizes), indexStride).axes(axisSizes).axes(axisStrides);
    launch.walk(dims).operand(listStrides).operand(tableStrides).operand(indexStrides).declare();
  }

  void declareGather(Definition& op, const Input& table, const Input& indices) const {
    declareTactics(op, table, indices, denseOutput(op, "y", table.type(), dims), denseStridesOf(op, dims), 0);
  }
};

Indexing byElements(Definition& op, const Dims& shape, const Dims& strides, const Input& indices, int64_t axis) {
  const int indexed = axisOf(axis, indices.rank());
  for (int other = 0; other < indices.rank(); ++other) {
    if (other != indexed)
      require(op, less(indices.dim(other), shape[other] + 1), "its indices are larger than the data in another axis");
  }
  return {indices.shape(),
          spliced(strides, indexed, repeated(op, 1, 0)),
          stridesOf(indices),
          {shape[indexed]},
          {strides[indexed]}};
}

Indexing byTuples(Definition& op, const Dims& shape, const Dims& strides, const Input& indices, int64_t batchAxes,
                  int64_t length) {
  require(batchAxes >= 0 && batchAxes < indices.rank() && length >= 1 && length <= std::ssize(shape) - batchAxes,
          "its indices do not fit the axes of its data");
  require(op, equal(indices.dim(-1), length), "its tuples of indices have another length");
  Indexing result{leading(indices.shape(), 1), repeated(op, indices.rank() - 1, 0), leading(stridesOf(indices), 1)};
  result.indexStride = indices.stride(-1);
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (axis < batchAxes) {
      require(op, equal(result.dims[axis], shape[axis]), "its indices and its data differ in an axis of the batch");
      result.tableStrides[axis] = strides[axis];
    } else if (axis < batchAxes + length) {
      result.axisSizes.push_back(shape[axis]);
      result.axisStrides.push_back(strides[axis]);
    } else {
      result.dims.push_back(shape[axis]);
      result.tableStrides.push_back(strides[axis]);
      result.indexStrides.push_back(op.constant(0));
    }
  }
  return result;
}

}  // namespace

void Gather::define(Definition& op) const {
  const Input x = stridedInput(op, "data", kAllTypes);
  const Input indices = stridedInput(op, "indices", kIndexTypes);
  const int indexed = axisOf(axis, x.rank());
  const Dims xStrides = spliced(stridesOf(x), indexed, repeated(op, indices.rank(), 0));

  if (const TensorView known = indices.constant(); known && known.count() == 1) {
    const Expr index = op.constant(loadInteger(known.data(), 0, static_cast<int>(known.type())));
    const Expr place = select(less(index, 0), index + x.dim(indexed), index);
    require(op, less(-1, place) * less(place, x.dim(indexed)), "its index is out of range");
    const Dims dims = spliced(x.shape(), indexed, repeated(op, indices.rank(), 1));
    const Expr offset = select(x.count(), place * x.stride(indexed), 0);
    return declareCopies(op, {declareView(op, {x, xStrides, offset}, dims)});
  }
  const Dims indexStrides = spliced(repeated(op, x.rank(), 0), indexed, stridesOf(indices));
  const Dims dims = spliced(x.shape(), indexed, indices.shape());
  Indexing{dims, xStrides, indexStrides, {x.dim(indexed)}, {x.stride(indexed)}}.declareGather(op, x, indices);
}

void GatherOrScatter::define(Definition& op) const {
  require(reduction == "none", "it does not combine updates");
  const bool scatters = (code & kScatters) != 0;
  const bool hasTuples = (code & kByTuples) != 0;
  const Input x = (scatters ? denseInput : stridedInput)(op, "data", kAllTypes, {});
  const Input indices = stridedInput(op, "indices", kIndexTypes, {.rank = hasTuples ? FERRULE_ANY_RANK : x.rank()});
  const Dims strides = scatters ? denseStridesOf(op, x.shape()) : stridesOf(x);
  // Updates with tuples are dense, so that they are taken in their order.
  const Input updates = scatters ? (hasTuples ? denseInput : stridedInput)(op, "updates", x.type(), {}) : x;
  require(tupleLength >= 0, "the last size of its indices must be fixed");
  const int64_t length = scatters ? indices.rank() - 1 + x.rank() - updates.rank() : tupleLength;
  const Indexing indexing = hasTuples ? byTuples(op, x.shape(), strides, indices, batchAxes, length)
                                      : byElements(op, x.shape(), strides, indices, axis);
  if (!scatters) return indexing.declareGather(op, x, indices);

  require(updates.rank() == std::ssize(indexing.dims), "its updates do not fit its indices");
  for (int each = 0; each < updates.rank(); ++each)
    require(op, equal(updates.dim(each), indexing.dims[each]), "its updates do not fit its indices");
  const Dims listStrides = hasTuples ? denseStridesOf(op, indexing.dims) : stridesOf(updates);
  indexing.declareTactics(op, updates, indices, op.outputInPlace("y", x), listStrides, 1);
}

}  // namespace ferrule::dense
