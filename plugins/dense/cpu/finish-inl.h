// Applies an epilogue to sums that are in registers, and stores them. Highway includes this once for each target.
#if defined(FERRULE_DENSE_FINISH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_DENSE_FINISH_INL_H_
#undef FERRULE_DENSE_FINISH_INL_H_
#else
#define FERRULE_DENSE_FINISH_INL_H_
#endif

#include <hwy/highway.h>

#include "cpu/convolution.hpp"
#include "cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::dense::HWY_NAMESPACE {

/// The curves that take many instructions, and the rare forms of the others. `values` has `count` vectors.
HWY_NOINLINE inline void applyCurve(const Epilogue& epilogue, float* HWY_RESTRICT values, int64_t count) {
  float* const end = values + count * kLanes;
  const float slope = epilogue.slope;
  if (epilogue.curve == Epilogue::kErf && epilogue.isGated && epilogue.offset == 1 && epilogue.intercept == 0 &&
      slope > 0)
    return changeAbreast(values, count, kLanes, [&](auto& x) FERRULE_INLINED { gateByErrorFunction(x, slope); });
  if (epilogue.curve == Epilogue::kSigmoid && epilogue.isGated && epilogue.offset == 0 && epilogue.intercept == 0) {
    const Vector cubic = splat(-kLog2OfE * epilogue.cubic);
    return changeAbreast(values, count, kLanes, [&]<int Count>(Vector(&x)[Count]) FERRULE_INLINED {
      Vector powers[Count];
      FERRULE_EACH (i, Count)
        powers[i] = hn::Mul(x[i], hn::MulAdd(hn::Mul(x[i], x[i]), cubic, splat(-kLog2OfE * slope)));
      powersOfTwo(powers);
      FERRULE_EACH (i, Count) x[i] = hn::Div(x[i], hn::Add(splat(1), powers[i]));
    });
  }
  for (float* at = values; at != end; at += kLanes) {
    const Vector x = load(at);
    Vector y = hn::MulAdd(x, splat(epilogue.slope), splat(epilogue.intercept));
    if (epilogue.curve == Epilogue::kSigmoid)
      y = sigmoid(epilogue.cubic != 0 ? hn::MulAdd(hn::Mul(x, x), hn::Mul(x, splat(epilogue.cubic)), y) : y);
    if (epilogue.curve == Epilogue::kErf) y = errorFunction(y);
    if (epilogue.curve == Epilogue::kClamp) y = atMost(atLeast(y, splat(epilogue.least)), splat(epilogue.most));
    if (epilogue.curve == Epilogue::kLeaky)
      y = hn::IfThenElse(hn::Lt(y, zeros()), hn::Mul(y, splat(epilogue.least)), y);
    y = hn::Add(y, splat(epilogue.offset));
    store(epilogue.isGated ? hn::Mul(x, y) : y, at);
  }
}

/// An epilogue, with the way that a kernel takes through it decided once.
struct Finisher {
  enum Way : uint8_t { kNothing, kClamp, kGatedClamp, kGatedSigmoid, kOther };

  explicit Finisher(const ConvolutionWork& work)
      : epilogue(work.epilogue),
        y(work.y.data),
        pitch(work.y.columnStride),
        residual(work.residual.data),
        residualPitch(work.residual.columnStride),
        isScaled(epilogue.isScaled()) {
    if (epilogue.curve == Epilogue::kNone) way = kNothing;
    if (epilogue.isPlainClamp()) way = kClamp;
    if (epilogue.curve == Epilogue::kClamp && epilogue.isGated && epilogue.offset == 0) way = kGatedClamp;
    if (epilogue.curve == Epilogue::kSigmoid && epilogue.isGated && epilogue.offset == 0 && epilogue.intercept == 0 &&
        epilogue.cubic == 0)
      way = kGatedSigmoid;
  }

  Epilogue epilogue;
  float* y;
  int64_t pitch;
  const float* residual;
  int64_t residualPitch;
  bool isScaled;
  Way way = kOther;
};

/// The output pixels of some sums: lines of `Width` pixels from `first` on, less those past `columns` or `lines`.
template <int Width>
struct PixelGrid {
  int64_t first;
  int64_t columns;
  int64_t lines = 1;
  int64_t lineStep = 0;
  int64_t columnStep = 1;
};

/// Calls `visit(sum, address, lanes)` for each vector of each pixel of the grid, in a tensor whose pixels are `pitch`
/// apart.
template <int Rows, int Vectors, int Width, class Float, class Visit>
HWY_INLINE void forEachResult(Vector (&sums)[Rows * Vectors], PixelGrid<Width> pixels, Float* line, int64_t pitch,
                              int64_t lastLanes, const Visit& visit) {
  constexpr int kLines = Rows / Width;
  const int64_t columnStep = pixels.columnStep * pitch;
  const auto visitAll = [&](int64_t lines, int64_t columns) FERRULE_INLINED {
    line += pixels.first * pitch;
    FERRULE_EACH (i, kLines) {
      Float* next = walk(line, pixels.lineStep * pitch);
      FERRULE_EACH (j, Width) {
        if (i >= lines || j >= columns) continue;
        Float* pixel = walk(next, columnStep);
        FERRULE_EACH (v, Vectors)
          visit(sums[(i * Width + j) * Vectors + v], pixel + v * kLanes, v + 1 < Vectors ? kLanes : lastLanes);
      }
    }
  };
  const bool isWhole =
      pixels.lines >= kLines && pixels.columns >= Width && (!HWY_MEM_OPS_MIGHT_FAULT || lastLanes >= kLanes);
  if (HWY_LIKELY(isWhole)) return visitAll(kLines, Width);
  visitAll(pixels.lines, pixels.columns);
}

/// Fetches where a later tile will be stored, and its residual.
template <int Rows, int Vectors>
HWY_INLINE void fetchOutputs(const Finisher& finisher, int64_t pixel, int64_t channel) {
  const auto fetch = [&](const float* tensor, int64_t pitch) FERRULE_INLINED {
    const float* next = tensor + pixel * pitch + channel;
    FERRULE_EACH (i, Rows) {
      const float* first = walk(next, pitch);
      FERRULE_EACH (line, (Vectors * kLanes + kBlock - 1) / kBlock) __builtin_prefetch(first + line * kBlock, 0, 2);
    }
  };
  fetch(finisher.y, finisher.pitch);
  if (finisher.residual != nullptr && finisher.residual != finisher.y) fetch(finisher.residual, finisher.residualPitch);
}

/// `sums` has `Rows` pixels of `Vectors` vectors each, from `channel` on. The last vector has `lastLanes` channels.
template <int Rows, int Vectors, int Width>
HWY_INLINE void finish(const Finisher& finisher, Vector (&sums)[Rows * Vectors], PixelGrid<Width> pixels,
                       int64_t channel, int64_t lastLanes) {
  constexpr int kCount = Rows * Vectors;
  const Epilogue& epilogue = finisher.epilogue;
  const auto addResidual = [&]() FERRULE_INLINED {
    forEachResult<Rows, Vectors>(sums, pixels, finisher.residual + channel, finisher.residualPitch, lastLanes,
                                 [](Vector& sum, const float* from, int64_t lanes)
                                     FERRULE_INLINED { sum = hn::Add(sum, load(from, lanes)); });
  };

  if (epilogue.residual == Epilogue::kBeforeCurve) addResidual();
  if (finisher.way == Finisher::kClamp) {
    FERRULE_EACH (i, kCount) sums[i] = atMost(atLeast(sums[i], splat(epilogue.least)), splat(epilogue.most));
  } else if (finisher.way == Finisher::kGatedClamp) {
    FERRULE_EACH (i, kCount) {
      const Vector gate = hn::MulAdd(sums[i], splat(epilogue.slope), splat(epilogue.intercept));
      sums[i] = hn::Mul(sums[i], atMost(atLeast(gate, splat(epilogue.least)), splat(epilogue.most)));
    }
  } else if (finisher.way == Finisher::kGatedSigmoid) {
    const Vector slope = splat(-kLog2OfE * epilogue.slope);
    FERRULE_EACH (i, kCount) sums[i] = hn::Div(sums[i], hn::Add(splat(1), powerOfTwo(hn::Mul(sums[i], slope))));
  } else if (finisher.way == Finisher::kOther) {
    HWY_ALIGN float values[kCount * kLanes];
    FERRULE_EACH (i, kCount) store(sums[i], values + i * kLanes);
    applyCurve(epilogue, values, kCount);
    FERRULE_EACH (i, kCount) sums[i] = load(values + i * kLanes);
  }
  if (finisher.isScaled) {
    FERRULE_EACH (i, kCount) sums[i] = hn::MulAdd(sums[i], splat(epilogue.scale), splat(epilogue.shift));
  }
  if (epilogue.residual == Epilogue::kLast) addResidual();

  forEachResult<Rows, Vectors>(sums, pixels, finisher.y + channel, finisher.pitch, lastLanes,
                               [](Vector sum, float* to, int64_t lanes) FERRULE_INLINED { store(sum, to, lanes); });
}

}  // namespace ferrule::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
