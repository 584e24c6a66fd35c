/// What deformable attention's CPU code and its portable kernel share.
#pragma once

#include "../common/indices.h"

#define ATTENTION_FAULT_LEVEL 1
#define ATTENTION_BLOCK 128
#define LEVEL_CHANNELS_PER_THREAD 8

/// One of the images that lie one after another in `value`.
struct Level {
  int height;
  int width;
  int start;  ///< -1 if the level does not fit.
};

/// The level that a Reshape to `shape`, [B, D, H, W], makes of `pixels` pixels.
DEVICE_FUNCTION struct Level reshapedLevel(const GLOBAL Int64* shape, Int64 pixels) {
  const Int64 height = shape[2] == -1 && shape[3] > 0 ? pixels / shape[3] : shape[2];
  const Int64 width = shape[3] == -1 && height > 0 ? pixels / height : shape[3];
  const int fits = height >= 0 && height <= 1 << 24 && width >= 0 && width <= 1 << 24 && height * width == pixels;
  const struct Level level = {fits ? (int)height : 0, fits ? (int)width : 0, fits ? 0 : -1};
  return level;
}

DEVICE_FUNCTION struct Level loadLevel(const GLOBAL void* sizes, int sizeType, const GLOBAL void* starts, int startType,
                                       Int64 index, Int64 pixels) {
  const Int64 height = loadIndex(sizes, 2 * index, sizeType);
  const Int64 width = loadIndex(sizes, 2 * index + 1, sizeType);
  const Int64 start = loadIndex(starts, index, startType);
  struct Level level = {0, 0, -1};
  if (height < 0 || height > 1 << 24 || width < 0 || width > 1 << 24 || start < 0 || start > pixels - height * width) {
    return level;
  }
  level.height = (int)height;
  level.width = (int)width;
  level.start = (int)start;
  return level;
}
