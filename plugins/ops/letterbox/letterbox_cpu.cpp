#include "letterbox_cpu.hpp"

#include <algorithm>

#include "letterbox_common.h"
#include "letterbox_rows.hpp"

namespace ferrule::ops {
namespace {

/// Small enough to balance the threads, and large enough to be worth handing over.
constexpr int kPixelsPerTask = 8192;

void findColumns(const LetterboxStyle& style, const LetterboxFit& fit, const LetterboxScratch& scratch) {
  for (int x = 0; x < fit.resizedWidth; ++x) {
    const Tap tap = tapAt(x, fit.sourceWidth, fit.columnSpacing);
    // NV12 always fetches two lumas, so the row's last pixel is the second of a pair.
    const bool isLast = style.isNv12 && tap.first == fit.sourceWidth - 1;
    scratch.columns[x] = style.isNv12 ? tap.first - (isLast ? 1 : 0) : 3 * tap.first;
    const int next = isLast ? TAP_STEPS : static_cast<int>(tap.weight * TAP_STEPS);
    scratch.weights[2 * int64_t{x}] = static_cast<int16_t>(TAP_STEPS - next);
    scratch.weights[2 * int64_t{x} + 1] = static_cast<int16_t>(next);
  }
}

}  // namespace

int64_t letterboxScratchBytes(int width) {
  return LetterboxScratch::strideFor(width) * LetterboxScratch::kWordsPerColumn * 4;
}

void letterboxOnCpu(const plugin::Call& call, const LetterboxStyle& style, const LetterboxFit& fit) {
  const plugin::TensorView images = call.input(0);
  auto* placement = call.output(1).data<float>();
  for (int64_t i = 0; i < images.dim(0); ++i) {
    *placement++ = fitRatio(fit.sourceHeight, fit.sourceWidth, style.height, style.width);
    *placement++ = static_cast<float>(fit.left);
    *placement++ = static_cast<float>(fit.top);
  }

  const LetterboxScratch first(call.workspace(), style.width);
  findColumns(style, fit, first);
  const int bandRows = std::max(kPixelsPerTask / style.width, 8);
  const int bands = (style.height + bandRows - 1) / bandRows;
  call.parallelFor(images.dim(0) * bands, [&](int64_t task, int worker) {
    LetterboxScratch scratch(call.workspace() + worker * letterboxScratchBytes(style.width), style.width);
    scratch.columns = first.columns;
    scratch.weights = first.weights;
    const int64_t image = task / bands;
    const int top = static_cast<int>(task % bands) * bandRows;
    writeLetterboxBand(style, fit, scratch,
                       {images.data<uint8_t>() + image * images.stride(0), images.stride(1),
                        FloatPointer(call.output(0)) + image * 3 * style.height * style.width, top,
                        std::min(top + bandRows, style.height)});
  });
}

}  // namespace ferrule::ops
