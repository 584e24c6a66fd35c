/// The choices of Resize's fields, in the order in which resize.cpp lists their names.
#pragma once

enum ResizeFilter { kNearest, kLinear, kCubic };

enum ResizeMapping {
  kHalfPixel,
  kHalfPixelSymmetric,
  kPytorchHalfPixel,
  kHalfPixelForNearest,
  kAlignCorners,
  kAsymmetric,
  kCropAndResize
};

/// The last is the one before opset 11: up where the axis shrinks, and otherwise down.
enum ResizeRounding { kHalfDown, kHalfUp, kDown, kUp, kByScale };
