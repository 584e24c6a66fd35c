#include "numpy_arrays.hpp"

#include <numpy/arrayobject.h>

#include <array>
#include <string_view>

namespace ferrule::python {
namespace {

/// Indexed by DataType.
constexpr std::array<int, FERRULE_UINT64 + 1> kNumpyTypes{NPY_NOTYPE,  NPY_FLOAT32, NPY_UINT8,  NPY_INT8,   NPY_UINT16,
                                                          NPY_INT16,   NPY_INT32,   NPY_INT64,  NPY_NOTYPE, NPY_BOOL,
                                                          NPY_FLOAT16, NPY_FLOAT64, NPY_UINT32, NPY_UINT64};

/// Indexed by NumPy's number.
constexpr auto kTypesByNumber = [] {
  std::array<DataType, NPY_NTYPES_LEGACY> types{};
  for (size_t type = 0; type < kNumpyTypes.size(); ++type) {
    if (kNumpyTypes[type] != NPY_NOTYPE) types[kNumpyTypes[type]] = static_cast<DataType>(type);
  }
  return types;
}();

DataType plainTypeOf(PyArrayObject* array, bool mustBeWritable) {
  const auto number = static_cast<size_t>(PyArray_TYPE(array));
  const bool isPlain = mustBeWritable ? PyArray_ISCARRAY(array) : PyArray_ISCARRAY_RO(array);
  return isPlain && number < kTypesByNumber.size() ? kTypesByNumber[number] : DataType::kNone;
}

}  // namespace

bool isNumpy(nb::handle array) {
  static PyTypeObject* numpyType = nullptr;
  if (Py_TYPE(array.ptr()) == numpyType) return true;
  for (PyTypeObject* type = Py_TYPE(array.ptr()); type != nullptr; type = type->tp_base) {
    if (numpyType != nullptr ? type == numpyType
                             : type->tp_name[0] == 'n' && std::string_view(type->tp_name) == "numpy.ndarray")
      return (numpyType = type) != nullptr;
  }
  return false;
}

bool describePlainNumpy(nb::handle array, bool mustBeWritable, DLTensor& view) {
  auto* numpy = reinterpret_cast<PyArrayObject*>(array.ptr());
  const DataType type = plainTypeOf(numpy, mustBeWritable);
  view = {PyArray_DATA(numpy), kHost, PyArray_NDIM(numpy), toDLPack(type), PyArray_DIMS(numpy), nullptr, 0};
  return type != DataType::kNone;
}

Tensor viewPlainNumpy(nb::handle array, bool borrowed) {
  auto* numpy = reinterpret_cast<PyArrayObject*>(array.ptr());
  const DataType type = plainTypeOf(numpy, true);
  if (type == DataType::kNone) return {};
  return {PyArray_DATA(numpy), type, Shape(std::span(PyArray_DIMS(numpy), PyArray_NDIM(numpy))), kHost,
          borrowed ? nullptr : ownerOf(array)};
}

nb::object makeNumpy(const Tensor& tensor, DataType type) {
  if (PyArray_ImportNumPyAPI() != 0) throw nb::python_error();
  Shape strides = tensor.strides();
  for (size_t axis = 0; axis < strides.size(); ++axis) strides[axis] *= static_cast<int64_t>(sizeOf(type));
  nb::capsule owner(new std::shared_ptr<void>(tensor.owner()),
                    [](void* held) noexcept { delete static_cast<std::shared_ptr<void>*>(held); });
  // With null for its data, NumPy would allocate some.
  void* data = tensor.data() != nullptr ? tensor.data() : owner.data();
  nb::object array = nb::steal(PyArray_New(&PyArray_Type, static_cast<int>(strides.size()), tensor.shape().data(),
                                           kNumpyTypes[static_cast<size_t>(type)], strides.data(), data, 0,
                                           tensor.isReadOnly() ? 0 : NPY_ARRAY_WRITEABLE, nullptr));
  if (!array.is_valid() ||
      PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()), owner.release().ptr()) != 0)
    throw nb::python_error();
  return array;
}

}  // namespace ferrule::python
