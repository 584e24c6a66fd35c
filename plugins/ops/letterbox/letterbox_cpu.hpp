#pragma once

#include <ferrule/plugin/call.hpp>

#include <array>
#include <cstdint>

namespace ferrule::ops {

struct ColorMatrix {
  float lumaOffset;
  float lumaGain;
  float redFromV;
  float greenFromU;
  float greenFromV;
  float blueFromU;
};

/// What the fields decide. `mean` and `scale` are in the order of the output's planes.
struct LetterboxStyle {
  int height;
  int width;
  bool isNv12;
  bool swapRb;
  float padValue;
  std::array<float, 3> mean;
  std::array<float, 3> scale;
  ColorMatrix color;
};

/// What the image's size decides.
struct LetterboxFit {
  int sourceHeight;
  int sourceWidth;
  int resizedHeight;
  int resizedWidth;
  int top;
  int left;
  int64_t rowSpacing;  ///< As `tapAt` takes it.
  int64_t columnSpacing;
};

/// The workspace of one worker.
int64_t letterboxScratchBytes(int width);

void letterboxOnCpu(const plugin::Call& call, const LetterboxStyle& style, const LetterboxFit& fit);

}  // namespace ferrule::ops
