/// How a kernel's threads find their elements in tensors with any strides. `Launch` passes these parameters.
#pragma once

#define ITEM ((int)globalIndex(0))

/// A number for each of eight axes, as parameters and as their values. A tensor's own axes are the last.
#define AXES(name) \
  int name##0, int name##1, int name##2, int name##3, int name##4, int name##5, int name##6, int name##7
#define AXES_OF(name) name##0, name##1, name##2, name##3, name##4, name##5, name##6, name##7

/// The same for the six of a compact kernel.
#define FEW_AXES(name) int name##0, int name##1, int name##2, int name##3, int name##4, int name##5
#define FEW_AXES_OF(name) name##0, name##1, name##2, name##3, name##4, name##5

/// Where element `index` of a dense tensor of the shape `dims` lies in one with `strides`. `last` is their last axis.
DEVICE_FUNCTION int offsetIn(int index, const int* dims, const int* strides, int last) {
  int offset = 0;
  for (int axis = last; index > 0; --axis) {
    offset += index % dims[axis] * strides[axis];
    index /= dims[axis];
  }
  return offset;
}

DEVICE_FUNCTION int offsetOf(int index, AXES(dim), AXES(stride)) {
  const int dims[] = {AXES_OF(dim)};
  const int strides[] = {AXES_OF(stride)};
  return offsetIn(index, dims, strides, 7);
}

DEVICE_FUNCTION int offsetOfFew(int index, FEW_AXES(dim), FEW_AXES(stride)) {
  const int dims[] = {FEW_AXES_OF(dim)};
  const int strides[] = {FEW_AXES_OF(stride)};
  return offsetIn(index, dims, strides, 5);
}

/// A tensor of a kernel with a thread for each element of `AXES(dim)`. Its step is 1 where it is dense and 0 where it
/// repeats one element, which spares the divisions, and otherwise -1.
#define OPERAND(name) int name##Step, AXES(name##Stride)
#define OFFSET(name) (name##Step >= 0 ? ITEM * name##Step : offsetOf(ITEM, AXES_OF(dim), AXES_OF(name##Stride)))

/// The shape of a kernel with a thread for each row: the elements that differ only in the reduced axes. A row consists
/// of `lines` lines of `width` elements, and each OPERAND's step is the distance between the elements of a line.
#define ROWS int lines, int width, AXES(dim), AXES(lineDim)
#define ROW_START(name) offsetOf(ITEM, AXES_OF(dim), AXES_OF(name##Stride))
/// From the start of the row.
#define LINE_START(name, line) offsetOf(line, AXES_OF(lineDim), AXES_OF(name##Stride))

/// The same for a dense tensor of the shape [outer, length, inner], whose rows run along the middle axis.
#define DENSE_ROWS int length, int inner
#define DENSE_ROW_START (ITEM / inner * length * inner + ITEM % inner)
