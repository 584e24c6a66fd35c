/// What the kernels of these operators share.
#pragma once

#define ITEM (blockIndex(0) * blockSize(0) + threadIndex(0))

#define AXES(name) int name##0, int name##1, int name##2, int name##3, int name##4, int name##5
#define AXES_OF(name) {name##0, name##1, name##2, name##3, name##4, name##5}

/// Where element `index` of a dense tensor of `dims` lies in one with `strides`.
DEVICE_FUNCTION int offsetOf(int index, const int* dims, const int* strides) {
  int offset = 0;
  for (int axis = 5; index > 0; --axis) {
    offset += index % dims[axis] * strides[axis];
    index /= dims[axis];
  }
  return offset;
}
