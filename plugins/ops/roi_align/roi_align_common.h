/// Where RoiAlign's samples lie. The CPU code and the portable kernel share it, so that every device takes the same.
#pragma once

#include "../common/indices.h"
#include "../common/sampling.h"

#define ROI_FAULT_IMAGE 1

#define ROI_AVERAGE 0
#define ROI_MAX_CORNER 1  // ONNX's and TensorRT's: the largest of the samples' weighted corners.
#define ROI_MAX_SAMPLE 2  // mmcv's: the largest sample.

/// A thread of the kernel pools one bin of this many channels.
#define ROI_THREAD_CHANNELS 8
#define ROI_BLOCK 128

/// Beyond this, float32 cannot tell one pixel from the next.
#define ROI_FARTHEST 16777216.0F

/// A box along one axis of the image.
struct RoiAxis {
  float start;
  float binSize;
  int grid;  ///< Samples in each bin; 0 for an empty box.
  int size;  ///< The image's.
};

/// The image that a box names, or -1. With no `indices`, it is the first of the box's five numbers.
DEVICE_FUNCTION Int64 imageOfRoi(const GLOBAL void* rois, int roiType, const GLOBAL void* indices, int indexType,
                                 Int64 roi, Int64 images) {
  if (indexType == 0) {
    const float image = loadFloat(rois, 5 * roi, roiType);
    return image >= 0 && image < 2147483648.0F && (Int64)image < images ? (Int64)image : -1;
  }
  const Int64 image = loadIndex(indices, roi, indexType);
  return image >= 0 && image < images ? image : -1;
}

/// `first` is where the axis's first coordinate is in `rois`.
DEVICE_FUNCTION struct RoiAxis roiAxisOf(const GLOBAL void* rois, int type, Int64 first, float scale, int isAligned,
                                         int ratio, int bins, int size) {
  const float shift = isAligned ? 0.5F : 0;
  const float start = roundedProduct(loadFloat(rois, first, type), scale) - shift;
  const float end = roundedProduct(loadFloat(rois, first + 2, type), scale) - shift;
  struct RoiAxis axis = {0, 0, 0, size};
  if (!(start >= -ROI_FARTHEST && start <= ROI_FARTHEST && end >= -ROI_FARTHEST && end <= ROI_FARTHEST)) return axis;
  axis.start = start;
  axis.binSize = (isAligned || end - start > 1 ? end - start : 1) / (float)bins;
  const int whole = axis.binSize > 0 ? (int)axis.binSize : 0;
  axis.grid = ratio > 0 ? ratio : whole + (axis.binSize > (float)whole ? 1 : 0);
  return axis;
}

/// Some of a bin's samples, from `first` up to `end`. The others lie outside the image.
struct SampleRange {
  int first;
  int end;
};

/// No range is longer than `ratio` or, where that is 0, than this: such samples are over half a pixel apart.
#define ROI_MOST_SAMPLES(size) (2 * (size) + 24)

DEVICE_FUNCTION struct SampleRange samplesOfBin(struct RoiAxis axis, int ratio, int bin) {
  struct SampleRange range = {0, axis.grid};
  if (ratio > 0 || axis.grid <= ROI_MOST_SAMPLES(axis.size)) return range;
  // The margin covers the rounding of coordinates as far out as ROI_FARTHEST.
  const float binStart = axis.start + roundedProduct((float)bin, axis.binSize);
  const float before = roundedProduct(-binStart, (float)axis.grid / axis.binSize) - 12;
  range.first = before > 0 ? (before < (float)axis.grid ? (int)before : axis.grid) : 0;
  const int end = binStart > (float)axis.size ? 0 : range.first + ROI_MOST_SAMPLES(axis.size);
  range.end = end < axis.grid ? end : axis.grid;
  return range;
}

/// A sample within a pixel of the image takes its edge; one further out has no neighbours, and counts as 0.
DEVICE_FUNCTION struct Neighbours neighboursOfSample(struct RoiAxis axis, int bin, int sample) {
  const float at =
      axis.start + roundedProduct((float)bin, axis.binSize) + ((float)sample + 0.5F) * axis.binSize / (float)axis.grid;
  const struct Neighbours none = {-1, -1, 0, 0};
  return at >= -1 && at <= (float)axis.size ? clampedNeighbours(at, axis.size) : none;
}
