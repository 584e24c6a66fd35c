/// Plain float32 versions of ONNX's commonest operators, as barrier-free portable kernels. The builder uses them for a
/// freestanding target alone, which has no delegate: see docs/bare-metal.md.
#pragma once

#include <ferrule/plugin.hpp>

#include <array>
#include <span>
#include <stdexcept>
#include <vector>

namespace ferrule::portable {

using namespace plugin;
using Dims = std::vector<Expr>;

struct Portable {
  static constexpr std::array kDomains{"ferrule.portable"};
};

inline void require(bool holds, const char* message) {
  if (!holds) throw std::invalid_argument(message);
}

inline Expr productOf(const Definition& op, std::span<const Expr> dims) {
  Expr product = op.constant(1);
  for (const Expr dim : dims) product = product * dim;
  return product;
}

/// `axis` counted from the front. It must be below `end`, which is by default the rank.
inline int axisOf(int64_t axis, int rank, int end = -1) {
  require(axis >= -rank && axis < (end < 0 ? rank : end), "its axis is out of range");
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

/// The kernels index with 32 bits, which a microcontroller does in one instruction.
inline void requireIndexable(Definition& op, Expr count) {
  op.require(less(count, INT32_MAX - 64), "a tensor must have fewer than 2^31 elements");
}

/// Launches a thread for each of `count` items; the kernel's first parameter is their number.
inline void launchEach(Definition& op, const char* kernel, Expr count, std::vector<Arg> args) {
  requireIndexable(op, count);
  args.insert(args.begin(), Arg::int32(count));
  op.launch(kernel, {.grid = {ceilDiv(count, 64)}, .block = {64}}, args);
}

inline Input floatInput(Definition& op, const char* name, InputOptions options = {}) {
  const Input input = op.input(name, kFloat32, options);
  if (input) requireIndexable(op, input.count());
  return input;
}

}  // namespace ferrule::portable
