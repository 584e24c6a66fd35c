/// For the portable kernels: a block takes a group's keys in order, a band at a time. So it sorts only in shared
/// memory, and only as far as its quota needs.
#pragma once

#include "nms_common.h"

#define BAND (4 * NMS_BLOCK)

struct BandScratch {
  Int64 sums[NMS_BLOCK];
  int histogram[NMS_BLOCK];
  int fullBins;
  int inFullBins;
  int size;
};

/// A key such that from BAND / 2 to BAND of those from `low` on are below it. There must be more than BAND of them.
/// Each pass fixes one more byte of it, from a histogram with a bin for each thread.
DEVICE_FUNCTION UInt64 findBandEnd(const GLOBAL UInt64* keys, int count, UInt64 low,
                                   IN_SHARED struct BandScratch* scratch) {
  const int thread = threadIndex(0);
  UInt64 end = 0;
  for (int shift = 56, taken = 0; taken < BAND / 2; shift -= 8) {
    scratch->histogram[thread] = 0;
    syncBlock();
    for (int i = thread; i < count; i += NMS_BLOCK) {
      const UInt64 key = keys[i];
      const UInt64 bin = (key - end) >> shift;
      if (key >= low && key >= end && bin < NMS_BLOCK) atomicAddInt(&scratch->histogram[bin], 1);
    }
    syncBlock();
    const int own = scratch->histogram[thread];
    const int upToOwn = taken + (int)blockRunningSum(own, scratch->sums);
    if (upToOwn > BAND && upToOwn - own <= BAND) {
      scratch->fullBins = thread;
      scratch->inFullBins = upToOwn - own;
    }
    syncBlock();
    end += (UInt64)scratch->fullBins << shift;
    taken = scratch->inFullBins;
  }
  return end;
}

/// Sorts the keys from `low` up to `end` into `band`, and gives their number. The comparisons of its bitonic network
/// all point one way, so a number that is no power of two needs no padding.
DEVICE_FUNCTION int sortBand(const GLOBAL UInt64* keys, int count, UInt64 low, UInt64 end, IN_SHARED UInt64* band,
                             IN_SHARED struct BandScratch* scratch) {
  const int thread = threadIndex(0);
  if (thread == 0) scratch->size = 0;
  syncBlock();
  for (int i = thread; i < count; i += NMS_BLOCK) {
    const UInt64 key = keys[i];
    if (key >= low && key < end) band[atomicAddInt(&scratch->size, 1)] = key;
  }
  syncBlock();
  const int size = scratch->size;

  // One loop over the network's steps: `run` is the length of the sorted runs that are being merged.
  for (int run = 1, gap = 1; run < size; run *= gap == 1 ? 2 : 1, gap = gap == 1 ? run : gap / 2) {
    for (int pair = thread; pair < BAND / 2; pair += NMS_BLOCK) {
      const int first = 2 * pair - (pair & (gap - 1));
      const int second = first ^ (gap == run ? 2 * gap - 1 : gap);
      if (second >= size) continue;
      const UInt64 a = band[first];
      const UInt64 b = band[second];
      band[first] = a < b ? a : b;
      band[second] = a < b ? b : a;
    }
    syncBlock();
  }
  return size;
}
