/// Letterbox's vector code, which writes a band of an image's rows.
#pragma once

#include <cstddef>
#include <cstdint>

#include "common/layout.hpp"
#include "letterbox_cpu.hpp"

namespace ferrule::ops {

/// One worker's rows, each padded to whole vectors.
struct LetterboxScratch {
  static constexpr int kPadding = 16;
  static constexpr int kWordsPerColumn = 13;

  static int64_t strideFor(int width) { return (int64_t{width} + kPadding - 1) / kPadding * kPadding; }

  LetterboxScratch(std::byte* memory, int width)
      : stride(strideFor(width)),
        pairs(reinterpret_cast<uint64_t*>(memory)),
        columns(reinterpret_cast<int32_t*>(pairs + stride)),
        weights(reinterpret_cast<int16_t*>(columns + stride)),
        rows(reinterpret_cast<float*>(weights + 2 * stride)),
        results(rows + 6 * stride) {}

  int64_t stride;
  uint64_t* pairs;   ///< The bytes of each output column's two source pixels, where they are collected first.
  int32_t* columns;  ///< Where each pair starts in a source row, in bytes.
  int16_t* weights;  ///< Two for each pair, which add up to TAP_STEPS.
  float* rows;       ///< Two resampled rows of three channels, times TAP_STEPS.
  float* results;    ///< An output row of three channels, where the output's type is narrower.
};

struct LetterboxBand {
  const uint8_t* image;
  int64_t pitch;
  FloatPointer planes;
  int first;
  int last;
};

void writeLetterboxBand(const LetterboxStyle& style, const LetterboxFit& fit, const LetterboxScratch& scratch,
                        const LetterboxBand& band);

}  // namespace ferrule::ops
