/// For the portable kernels: a block decides on its sorted candidates, a tile at a time.
#pragma once

#include "nms_common.h"

#define MASK_WORDS (NMS_BLOCK / 32)

struct Kept {
  struct Box box;
  int rivalry;
  UInt32 index;
};

DEVICE_FUNCTION int suppresses(struct Box a, struct Box b, float threshold) {
  const float width = smaller(a.right, b.right) - larger(a.left, b.left);
  const float height = smaller(a.bottom, b.bottom) - larger(a.top, b.top);
  if (width <= 0 || height <= 0) return 0;
  const float overlap = roundedProduct(width, height);
  return overlap / (areaOf(a) + areaOf(b) - overlap) > threshold;
}

/// A candidate for each thread.
struct Tile {
  struct Box boxes[NMS_BLOCK];
  int rivalries[NMS_BLOCK];
  int places[NMS_BLOCK];                 ///< Among the kept, or -1.
  UInt32 marks[MASK_WORDS * NMS_BLOCK];  ///< The later ones that each would suppress.
  int survivors[MASK_WORDS];             ///< Those that no earlier tile suppresses.
  int keptCount;
};

DEVICE_FUNCTION int lowestBit(UInt32 bits) {
  return (int)(floatBits((float)(bits & (0 - bits))) >> 23) - 127;
}

/// One thread goes through the survivors in order. It visits only those that it keeps.
DEVICE_FUNCTION void settle(IN_SHARED struct Tile* tile, int most) {
  UInt32 left[MASK_WORDS];
  for (int word = 0; word < MASK_WORDS; ++word) left[word] = (UInt32)tile->survivors[word];
  int total = tile->keptCount;
  for (int word = 0; word < MASK_WORDS; ++word) {
    while (left[word] != 0 && total < most) {
      const int i = word * 32 + lowestBit(left[word]);
      tile->places[i] = total++;
      left[word] &= left[word] - 1;
      for (int later = word; later < MASK_WORDS; ++later) left[later] &= ~tile->marks[later * NMS_BLOCK + i];
    }
  }
  tile->keptCount = total;
}

/// Each thread tests its candidate against those kept so far, and the survivors against each other.
DEVICE_FUNCTION void takeTile(struct Kept own, int isAlive, GLOBAL struct Kept* kept, int most, float threshold,
                              IN_SHARED struct Tile* tile) {
  const int thread = threadIndex(0);
  tile->boxes[thread] = own.box;
  tile->rivalries[thread] = own.rivalry;
  tile->places[thread] = -1;
  if (thread < MASK_WORDS) tile->survivors[thread] = 0;
  // Four at a time, so that their loads overlap.
  for (int k = 0, last = tile->keptCount - 1; k <= last && isAlive; k += 4) {
    for (int i = 0; i < 4; ++i) {
      const struct Kept other = kept[k + i < last ? k + i : last];
      if (other.rivalry == own.rivalry && suppresses(other.box, own.box, threshold)) isAlive = 0;
    }
  }
  syncBlock();
  if (isAlive) atomicOrInt(&tile->survivors[thread / 32], (int)(1U << thread % 32));
  syncBlock();

  for (int word = thread / 32; isAlive && word < MASK_WORDS; ++word) {
    UInt32 marks = 0;
    for (UInt32 bits = (UInt32)tile->survivors[word]; bits != 0; bits &= bits - 1) {
      const int other = word * 32 + lowestBit(bits);
      if (tile->rivalries[other] == own.rivalry && suppresses(own.box, tile->boxes[other], threshold)) {
        marks |= 1U << other % 32;
      }
    }
    tile->marks[word * NMS_BLOCK + thread] = marks;
  }
  syncBlock();
  if (thread == 0) settle(tile, most);
  syncBlock();
  if (tile->places[thread] >= 0) kept[tile->places[thread]] = own;
  syncBlock();
}
