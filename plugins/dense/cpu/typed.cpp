// The elementwise operators that masks and indices need: comparisons, choices, conversions, and arithmetic in other
// types than float32. The compiler vectorizes their loops.
#include <cmath>
#include <limits>
#include <type_traits>

#include "elementwise/functions.h"

#include "cpu/loops.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/typed.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include "cpu/elements-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::dense::HWY_NAMESPACE {
namespace {

constexpr int kMostOperands = 3;
using Operands = std::array<const std::byte*, kMostOperands>;
/// Of `count` neighbouring elements. The result may be an operand's memory.
using TypedRun = void (*)(const Operands& operands, std::byte* result, int64_t count);

/// A bool that may hold any byte.
enum class Truth : uint8_t {};

HWY_INLINE Truth truthOf(bool holds) {
  return static_cast<Truth>(holds);
}

template <class T>
HWY_INLINE auto numberOf(T value) {
  if constexpr (std::is_same_v<T, Truth>) {
    return static_cast<uint8_t>(static_cast<uint8_t>(value) != 0);
  } else {
    return value;
  }
}

/// Integers wrap round.
template <class T>
using Wrapping = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::type_identity<T>>::type;

template <class T, class Function>
void combineRun(const Operands& operands, std::byte* result, int64_t count) {
  const auto* a = reinterpret_cast<const T*>(operands[0]);
  const auto* b = reinterpret_cast<const T*>(operands[1]);
  auto* y = reinterpret_cast<decltype(Function()(numberOf(*a), numberOf(*b)))*>(result);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) y[i] = Function()(numberOf(a[i]), numberOf(b[i]));
}

template <class T>
void chooseRun(const Operands& operands, std::byte* result, int64_t count) {
  const auto* condition = reinterpret_cast<const uint8_t*>(operands[0]);
  const auto* a = reinterpret_cast<const T*>(operands[1]);
  const auto* b = reinterpret_cast<const T*>(operands[2]);
  auto* y = reinterpret_cast<T*>(result);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const T ifTrue = a[i];
    const T ifFalse = b[i];
    y[i] = condition[i] != 0 ? ifTrue : ifFalse;
  }
}

/// As elements.h has it.
template <class To, class From>
HWY_INLINE To converted(From value) {
  if constexpr (std::is_same_v<To, Truth>) {
    return truthOf(value != 0);
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Wide = std::conditional_t<sizeof(To) == 8, int64_t, int32_t>;
    constexpr auto kLeast = static_cast<From>(std::numeric_limits<Wide>::min());
    return static_cast<To>(static_cast<Wide>(std::abs(value) < -kLeast ? value : kLeast));
  } else {
    return static_cast<To>(value);
  }
}

template <class Visit>
TypedRun withType(DataType type, const Visit& visit) {
  if (type == DataType::kFloat32) return visit(float{});
  if (type == DataType::kFloat64) return visit(double{});
  if (type == DataType::kInt32) return visit(int32_t{});
  if (type == DataType::kInt64) return visit(int64_t{});
  return type == DataType::kUInt8 ? visit(uint8_t{}) : visit(Truth{});
}

#define FERRULE_TYPED(code, result)                                                        \
  if (wanted == (code)) {                                                                  \
    const auto function = [](auto a, [[maybe_unused]] auto b) HWY_ATTR { return result; }; \
    return combineRun<T, decltype(function)>;                                              \
  }

template <class T>
TypedRun comparisonFor(int wanted) {
  FERRULE_TYPED(kEqual, truthOf(a == b))
  if constexpr (std::is_same_v<T, Truth>) {
    FERRULE_TYPED(kNot, truthOf(a == 0))
    FERRULE_TYPED(kAnd, static_cast<Truth>(a & b))
    FERRULE_TYPED(kOr, static_cast<Truth>(a | b))
    FERRULE_TYPED(kXor, static_cast<Truth>(a ^ b))
  } else {
    FERRULE_TYPED(kLess, truthOf(a < b))
    FERRULE_TYPED(kLessOrEqual, truthOf(a <= b))
    FERRULE_TYPED(kGreater, truthOf(a > b))
    FERRULE_TYPED(kGreaterOrEqual, truthOf(a >= b))
  }
  if constexpr (std::is_floating_point_v<T>) FERRULE_TYPED(kIsNan, truthOf(a != b))
  return nullptr;
}

/// The chains have it for float32.
template <class T>
TypedRun arithmeticFor(int wanted) {
  if constexpr (sizeof(T) >= 4 && !std::is_same_v<T, float>) {
    FERRULE_TYPED(kAdd, static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b))
    FERRULE_TYPED(kSub, static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b))
    FERRULE_TYPED(kMul, static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b))
  }
  if constexpr (sizeof(T) >= 4 && std::is_integral_v<T>) {
    FERRULE_TYPED(kMin, b < a ? b : a)
    FERRULE_TYPED(kMax, b > a ? b : a)
    FERRULE_TYPED(kNeg, 0 - static_cast<Wrapping<T>>(a))
    FERRULE_TYPED(kAbs, a < 0 ? 0 - static_cast<Wrapping<T>>(a) : static_cast<Wrapping<T>>(a))
  }
  if constexpr (std::is_same_v<T, double>) {
    FERRULE_TYPED(kDiv, a / b)
    FERRULE_TYPED(kSin, std::sin(a))
    FERRULE_TYPED(kCos, std::cos(a))
  }
  return nullptr;
}

#undef FERRULE_TYPED

/// Null where there is none.
TypedRun runFor(int code, DataType type) {
  TypedRun run = nullptr;
  if (code == kWhere)
    withIntegerOfSize(static_cast<int64_t>(sizeOf(type)), [&]<class T>(T /*type*/) HWY_ATTR { run = chooseRun<T>; });
  if (code == kWhere || !isConvertible(type)) return run;
  return withType(type, [&]<class T>(T /*type*/) HWY_ATTR {
    const TypedRun comparison = comparisonFor<T>(code);
    return comparison != nullptr ? comparison : arithmeticFor<T>(code);
  });
}

/// An operator of one operand gets it twice.
void mapBlocks(const plugin::Call& call, int inputs, TypedRun run) {
  constexpr int64_t kElements = 1024;
  const StridedLoop loop = broadcastLoop(call, inputs);
  if (loop.count() == 0) return;
  const StridedLoop::Axis& down = loop.rows();
  const StridedLoop::Axis& across = loop.columns();
  const int64_t width = std::min(across.size, kElements);
  const Blocks blocks(loop, kElements / width, width);
  const int64_t tasks = tasksFor(call, blocks.count(), loop.count() / 2);
  call.parallelFor(tasks, [&](int64_t task, int /*worker*/) HWY_ATTR {
    HWY_ALIGN std::byte buffers[kMostOperands + 1][8 * kElements];
    const auto visit = [&](const auto& offsetOf, int64_t /*row*/, int64_t rows, int64_t columns) HWY_ATTR {
      Operands operands{};
      for (int i = 0; i < inputs; ++i) {
        const auto size = static_cast<int64_t>(sizeOf(call.input(i).type()));
        operands[i] = call.input(i).data<std::byte>() + offsetOf(i + 1) * size;
        if (loop.isContiguous(i + 1, rows, columns)) continue;
        copyElements(size, {operands[i], down.strides[i + 1], across.strides[i + 1]}, {buffers[i], columns, 1}, rows,
                     columns);
        operands[i] = buffers[i];
      }
      if (inputs == 1) operands[1] = operands[0];
      const auto size = static_cast<int64_t>(sizeOf(call.output(0).type()));
      std::byte* y = call.output(0).data<std::byte>() + offsetOf(0) * size;
      if (loop.isContiguous(0, rows, columns)) return run(operands, y, rows * columns);
      run(operands, buffers[kMostOperands], rows * columns);
      copyElements(size, {buffers[kMostOperands], columns, 1}, {y, down.strides[0], across.strides[0]}, rows, columns);
    };
    blocks.forEach({blocks.count(), tasks, task}, visit);
  });
}

bool isTypedCodeHere(int code, DataType type) {
  return runFor(code, type) != nullptr;
}

void mapTypedHere(const plugin::Call& call, int code, int inputs) {
  mapBlocks(call, inputs, runFor(code, call.input(inputs - 1).type()));
}

template <class From>
TypedRun conversionFrom(DataType to) {
  return withType(to, []<class To>(To /*type*/) HWY_ATTR -> TypedRun {
    const auto function = [](auto a, auto /*b*/) HWY_ATTR { return converted<To>(a); };
    return combineRun<From, decltype(function)>;
  });
}

void convertTypedHere(const plugin::Call& call) {
  const DataType to = call.output(0).type();
  mapBlocks(call, 1, withType(call.input(0).type(), [&]<class From>(From /*type*/) HWY_ATTR {
              return conversionFrom<From>(to);
            }));
}

}  // namespace
}  // namespace ferrule::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::dense {

HWY_EXPORT(isTypedCodeHere);
HWY_EXPORT(mapTypedHere);
HWY_EXPORT(convertTypedHere);

bool isTypedCode(int code, DataType type) {
  return HWY_DYNAMIC_DISPATCH(isTypedCodeHere)(code, type);
}

void mapTyped(const plugin::Call& call, int code, int inputs) {
  HWY_DYNAMIC_DISPATCH(mapTypedHere)(call, code, inputs);
}

bool isConvertible(DataType type) {
  using enum DataType;
  return type == kFloat32 || type == kFloat64 || type == kInt32 || type == kInt64 || type == kUInt8 || type == kBool;
}

void convertTyped(const plugin::Call& call) {
  HWY_DYNAMIC_DISPATCH(convertTypedHere)(call);
}

}  // namespace ferrule::dense
#endif
