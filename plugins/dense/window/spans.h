/// How a kernel finds a window's taps. window.hpp passes these parameters.
#pragma once

#include "../common/walk.h"

/// As `WindowAxis` in window.hpp.
struct Slide {
  int size;
  int steps;
  int taps;
  int stride;
  int dilation;
  int before;
};

struct Window {
  struct Slide slices;
  struct Slide rows;
  struct Slide columns;
};

/// The strides of a tensor of the shape [images, channels, slices, rows, columns].
struct Image {
  int image;
  int channel;
  int slice;
  int row;
  int column;
};

#define WINDOW_AXIS(a) int a##Size, int a##Steps, int a##Taps, int a##Stride, int a##Dilation, int a##Before
#define WINDOW WINDOW_AXIS(slice), WINDOW_AXIS(row), WINDOW_AXIS(column)
#define FLAT_WINDOW WINDOW_AXIS(row), WINDOW_AXIS(column)
#define IMAGE(x) int x##Image, int x##Channel, int x##Slice, int x##Row, int x##Column

// Those parameters, as the members of the structs.
#define SLIDE_OF(a) {a##Size, a##Steps, a##Taps, a##Stride, a##Dilation, a##Before}
#define WINDOW_MEMBERS SLIDE_OF(slice), SLIDE_OF(row), SLIDE_OF(column)
#define FLAT_WINDOW_MEMBERS {1, 1, 1, 1, 1, 0}, SLIDE_OF(row), SLIDE_OF(column)
#define IMAGE_MEMBERS(x) x##Image, x##Channel, x##Slice, x##Row, x##Column

/// A place in the output. `plane` counts what lies outside the three axes.
struct Pixel {
  int plane;
  int slice;
  int row;
  int column;
};

DEVICE_FUNCTION struct Pixel pixelOf(int index, struct Window window) {
  const int row = index / window.columns.steps;
  const int slice = row / window.rows.steps;
  const struct Pixel pixel = {slice / window.slices.steps, slice % window.slices.steps, row % window.rows.steps,
                              index % window.columns.steps};
  return pixel;
}

/// From the start of its plane.
DEVICE_FUNCTION int offsetOfPixel(struct Image strides, int slice, int row, int column) {
  return slice * strides.slice + row * strides.row + column * strides.column;
}

/// A window on one axis: its taps from `first` up to `end` lie within the bounds, and tap 0 is at `start`.
struct Span {
  int start;
  int first;
  int end;
};

DEVICE_FUNCTION struct Span spanWithin(struct Slide slide, int step, int low, int high) {
  const int start = step * slide.stride - slide.before;
  const int dilation = slide.dilation;
  struct Span span = {start, 0, slide.taps};
  if (start < low) span.first = (low - start + dilation - 1) / dilation;
  if (start + (slide.taps - 1) * dilation >= high)
    span.end = start < high ? (high - start + dilation - 1) / dilation : 0;
  if (span.end < span.first) span.end = span.first;
  return span;
}

DEVICE_FUNCTION struct Span spanOf(struct Slide slide, int step) {
  return spanWithin(slide, step, 0, slide.size);
}
