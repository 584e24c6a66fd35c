#include "reduction/ordering.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "common/launch.hpp"
#include "cpu/images.hpp"
#include "ordering.kernel.h"
#include "reduction/keys.h"

namespace ferrule::dense {
namespace {

constexpr Types kOrderedTypes{kFloat32, kInt32, kInt64};

/// Each candidate has its key above the complement of its index. Only what beats the last of the best `k` so far is
/// added. A few are kept in order; of many, the best `k` stay whenever there are twice as many.
void takeTopOfRow(const float* row, int64_t length, uint32_t flip, int64_t k, uint64_t* candidates) {
  constexpr int64_t kFew = 32;
  uint64_t* end = candidates;
  const float sign = flip == 0 ? 1 : -1;
  float worst = NAN;
  for (int64_t i = 0; i < length; ++i) {
    if (sign * row[i] <= worst) continue;
    const uint64_t candidate = uint64_t{keyOfFloat(row[i]) ^ flip} << 32 | ~static_cast<uint32_t>(i);
    uint64_t* place = end++;
    for (; k <= kFew && place != candidates && place[-1] < candidate; --place) *place = place[-1];
    *place = candidate;
    if (end < candidates + (k <= kFew ? k : 2 * k)) continue;
    if (k > kFew) std::nth_element(candidates, candidates + k - 1, end, std::greater());
    end = candidates + k;
    worst = sign * row[~static_cast<uint32_t>(end[-1])];
  }
  if (k <= kFew) return;
  std::nth_element(candidates, candidates + k - 1, end, std::greater());
  std::sort(candidates, candidates + k, std::greater());
}

/// For float32, along the last axis. Its value is whether it takes the largest.
void takeTopOnCpu(const Call& call) {
  const int64_t length = call.input(0).dim(-1);
  const int64_t k = call.output(0).dim(-1);
  if (k == 0) return;
  const int64_t rows = call.output(0).count() / k;
  const int64_t tasks = tasksFor(call, rows, rows * (4 * length + 100 * k));
  call.parallelFor(tasks, [&](int64_t task, int worker) {
    uint64_t* candidates = call.workspace<uint64_t>() + (2 * k + 16) * worker;
    const Share share(rows, tasks, task);
    for (int64_t row = share.first; row < share.end; ++row) {
      const float* x = call.input(0).data<float>() + row * length;
      takeTopOfRow(x, length, call.value(0) != 0 ? 0 : UINT32_MAX, k, candidates);
      for (int64_t i = 0; i < k; ++i) {
        const uint32_t index = ~static_cast<uint32_t>(candidates[i]);
        call.output(0).data<float>()[row * k + i] = x[index];
        call.output(1).data<int64_t>()[row * k + i] = index;
      }
    }
  });
}

}  // namespace

void ArgReduce::define(Definition& op) const {
  const Input x = denseInput(op, "data", kOrderedTypes);
  const int along = axisOf(axis, x.rank());
  Dims dims = x.shape();
  dims[along] = op.constant(1);
  if (keepsAxis == 0) dims.erase(dims.begin() + along);
  require(op, x.dim(along) + equal(productOf(op, dims), 0), "its axis is empty");
  const Output y = denseOutput(op, "y", kInt64, dims);
  op.kernels(kOrderingKernels);
  Launch launch(op, "findExtremes");
  launch.pass(x, y, x.type(), code, takesLast != 0 ? 1 : 0).denseRows(x.shape(), along, along + 1).declare();
}

void TopK::define(Definition& op) const {
  const Input x = denseInput(op, "x", kOrderedTypes);
  const Dims listed = listOrField(op, "k", {k});
  require(listed.size() == 1, "its k must be one number");
  const int along = axisOf(axis, x.rank());
  require(op, less(-1, listed[0]) * less(listed[0], x.dim(along) + 1), "its k must be from 0 to the size of its axis");
  Dims dims = x.shape();
  dims[along] = listed[0];
  const Output values = denseOutput(op, "values", x.type(), dims);
  const Output indices = denseOutput(op, "indices", kInt64, dims);
  if (x.type() == kFloat32 && along + 1 == x.rank())
    op.native<takeTopOnCpu>({.workspace = 8 * (2 * listed[0] + 16) * op.workers(), .values = {takesLargest}});
  op.kernels(kOrderingKernels);
  Launch launch(op, "takeTop");
  launch.pass(x, values, indices, x.type(), listed[0]);
  launch.pass(takesLargest != 0 ? 1 : 0).denseRows(x.shape(), along, along + 1).declare();
}

void CumSum::define(Definition& op) const {
  const Input x = denseInput(op, "x", kOrderedTypes);
  const Dims listed = op.list("axis", kInt64);
  require(listed.size() == 1, "its axis must be one number");
  const Expr along = axesOf(op, listed, x.rank())[0];
  Expr rows = op.constant(1);
  Expr length = op.constant(1);
  Expr inner = op.constant(1);
  for (int axis = 0; axis < x.rank(); ++axis) {
    rows = rows * select(equal(along, axis), 1, x.dim(axis));
    length = select(equal(along, axis), x.dim(axis), length);
    inner = inner * select(less(along, axis), x.dim(axis), 1);
  }
  const Output y = op.output("y", x.type(), x.shape(), {.overwrites = {x}});
  op.kernels(kOrderingKernels);
  Launch launch(op, "accumulate");
  launch.pass(x, y, x.type(), isExclusive != 0 ? 1 : 0, isReversed != 0 ? 1 : 0, length, inner).declare(rows);
}

}  // namespace ferrule::dense
