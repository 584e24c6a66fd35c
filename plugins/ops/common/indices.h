/// Index inputs, which are int32 or int64, for the CPU and for portable kernels.
#pragma once

#include <ferrule/kernel.h>

#define TYPE_INT64 7

DEVICE_FUNCTION Int64 loadIndex(const GLOBAL void* data, Int64 index, int type) {
  return type == TYPE_INT64 ? ((const GLOBAL Int64*)data)[index] : ((const GLOBAL int*)data)[index];
}
