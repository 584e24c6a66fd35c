#include "arrays.hpp"

#include <nanobind/stl/string_view.h>
#include <ferrule/error.hpp>

#include <memory>
#include <string_view>
#include <utility>

#include "bindings.hpp"
#include "exchange.hpp"
#include "numpy_arrays.hpp"

namespace ferrule::python {
namespace {

/// The slow paths are written in Python.
nb::object helper(const char* name) {
  static nb::handle module;  // The GIL guards it.
  if (!module.is_valid()) module = nb::module_::import_("ferrule._arrays").release();
  return module.attr(name);
}

DataType typeOfBuffer(const Py_buffer& view) {
  std::string_view format = view.format != nullptr ? view.format : "B";
  if (format.size() == 2 && std::string_view("@=<").find(format[0]) != std::string_view::npos) format.remove_prefix(1);
  const auto isIn = [&](std::string_view codes) {
    return format.size() == 1 && codes.find(format[0]) != std::string_view::npos;
  };
  const DLDataTypeCode code = isIn("efd")      ? kDLFloat
                              : isIn("BHILQN") ? kDLUInt
                              : isIn("bhilqn") ? kDLInt
                              : isIn("?")      ? kDLBool
                                               : kDLOpaqueHandle;
  return fromDLPack({static_cast<uint8_t>(code), static_cast<uint8_t>(view.itemsize * 8), 1});
}

/// Absent where the buffer's type or strides are none that a tensor can have.
Tensor fromBuffer(nb::handle array, bool writable, DataType asType = DataType::kNone) {
  auto view = std::make_unique<Py_buffer>();
  if (PyObject_GetBuffer(array.ptr(), view.get(), writable ? PyBUF_RECORDS : PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    return {};
  }
  const Py_buffer& buffer = *view;
  auto owner = pythonOwner(view.release(), [](void* held) {
    const std::unique_ptr<Py_buffer> done(static_cast<Py_buffer*>(held));
    PyBuffer_Release(done.get());
  });
  const DataType type = asType != DataType::kNone ? asType : typeOfBuffer(buffer);
  if (type == DataType::kNone) return {};
  Shape shape(std::span(buffer.shape, buffer.ndim));
  Shape strides = shape;
  for (size_t axis = 0; buffer.strides != nullptr && axis < shape.size(); ++axis) {
    if (buffer.strides[axis] % buffer.itemsize != 0) return {};
    strides[axis] = buffer.strides[axis] / buffer.itemsize;
  }
  const Tensor tensor(
      {buffer.buf, kHost, buffer.ndim, toDLPack(type), &shape[0], buffer.strides != nullptr ? &strides[0] : nullptr, 0},
      std::move(owner));
  return buffer.readonly != 0 ? tensor.readOnly() : tensor;
}

template <class Managed>
Tensor adopt(Managed* managed) {
  return Tensor(managed->dl_tensor, pythonOwner(managed, [](void* held) {
                  auto* done = static_cast<Managed*>(held);
                  if (done->deleter != nullptr) done->deleter(done);
                }));
}

template <class Managed>
Tensor consume(nb::handle capsule, const char* name, const char* usedName, bool writable) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), name));
  if (managed == nullptr) throw nb::python_error();
  uint64_t flags = 0;
  if constexpr (requires { managed->flags; }) flags = managed->flags;
  if (writable && (flags & DLPACK_FLAG_BITMASK_IS_COPIED) != 0) return {};
  PyCapsule_SetName(capsule.ptr(), usedName);
  const Tensor tensor = adopt(managed);
  return (flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0 ? tensor.readOnly() : tensor;
}

/// Absent where the array must be asked in Python: to order streams, or for the reason of a refusal.
Tensor fromExchange(nb::handle array, const ImportOptions& options) {
  const DLPackExchangeAPI* exchange = exchangeOf(array);
  if (exchange == nullptr) return {};
  DLManagedTensorVersioned* managed = nullptr;
  if (exchange->managed_tensor_from_py_object_no_sync(array.ptr(), &managed) != 0) {
    PyErr_Clear();
    return {};
  }
  Tensor tensor = adopt(managed);
  return managed->flags == 0 && isReadyOn(*exchange, managed->dl_tensor, options.stream) ? std::move(tensor) : Tensor();
}

Tensor fromDLPackProducer(nb::handle array, const ImportOptions& options) {
  const nb::object capsule = helper("to_capsule")(array, reinterpret_cast<uintptr_t>(options.stream));
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor") != 0) {
    return consume<DLManagedTensor>(capsule, "dltensor", "used_dltensor", options.writable);
  }
  return consume<DLManagedTensorVersioned>(capsule, "dltensor_versioned", "used_dltensor_versioned", options.writable);
}

/// `nb::isinstance` would look the type up on every call.
bool isTensor(nb::handle object) {
  static const nb::handle type = nb::type<Tensor>();
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr())) && nb::inst_ready(object);
}

Tensor viewOrConvert(nb::handle array, const ImportOptions& options) {
  if (isTensor(array)) return *nb::inst_ptr<Tensor>(array);
  if (Tensor viewed = PyObject_CheckBuffer(array.ptr()) != 0 ? fromBuffer(array, options.writable) : Tensor())
    return viewed;
  if (options.plainType == DataType::kNone && !options.writable) {
    if (PyFloat_CheckExact(array.ptr())) return Tensor::scalar(static_cast<float>(PyFloat_AS_DOUBLE(array.ptr())));
    if (int64_t integer = 0; PyLong_CheckExact(array.ptr()) && nb::try_cast(array, integer))
      return Tensor::scalar(integer);
  }
  Tensor tensor = isNumpy(array) ? Tensor() : fromExchange(array, options);
  if (tensor) return tensor;
  if (!isNumpy(array) && nb::hasattr(array, "__dlpack__")) {
    tensor = fromDLPackProducer(array, options);
  } else {
    const nb::tuple made(helper("to_plain_array")(array, nameOf(options.plainType), options.writable));
    tensor = fromBuffer(made[0], options.writable, nb::cast<bool>(made[1]) ? DataType::kBFloat16 : DataType::kNone);
  }
  if (!tensor) throw Error(ErrorCode::kInvalidArgument, "it must be a writable array of numbers");
  return tensor;
}

[[noreturn]] void refuse(const ImportOptions& options, const std::string& why) {
  const std::string which =
      options.name.empty() ? std::to_string(options.position) : '"' + std::string(options.name) + '"';
  throw Error(ErrorCode::kInvalidArgument, options.role != nullptr ? options.role + (" " + which) + ": " + why : why);
}

}  // namespace

Tensor toTensor(nb::handle array, const ImportOptions& options) try {
  Tensor tensor = isNumpy(array) ? viewPlainNumpy(array, options.borrowed) : Tensor();
  if (!tensor) tensor = viewOrConvert(array, options);
  return tensor;
} catch (const Error& error) {
  refuse(options, error.what());
} catch (const nb::python_error& error) {
  if (!error.matches(PyExc_ValueError)) throw;
  refuse(options, textOf(error.value()));
}

bool describeArray(nb::handle array, bool mustBeWritable, void* stream, DLTensor& view) {
  if (isNumpy(array)) return describePlainNumpy(array, mustBeWritable, view);
  const DLPackExchangeAPI* exchange = exchangeOf(array);
  if (exchange == nullptr || exchange->dltensor_from_py_object_no_sync == nullptr) return false;
  if (exchange->dltensor_from_py_object_no_sync(array.ptr(), &view) == 0) return isReadyOn(*exchange, view, stream);
  PyErr_Clear();
  return false;
}

nb::object toNumpy(const Tensor& tensor) {
  const bool isBFloat16 = tensor.type() == DataType::kBFloat16;
  const DataType type = isBFloat16 ? DataType::kUInt16 : tensor.type();
  const nb::object array = makeNumpy(tensor, type);
  return isBFloat16 ? helper("as_bfloat16")(array) : array;
}

nb::object toCapsule(DLManagedTensorVersioned* exported, bool isVersioned) {
  // A consumer renames the capsule that it has taken over.
  const auto dropIfUnused = [](PyObject* capsule) {
    const auto drop = [&]<class Managed>(const char* name, std::type_identity<Managed>) {
      if (PyCapsule_IsValid(capsule, name) == 0) return;
      auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, name));
      managed->deleter(managed);
    };
    drop("dltensor", std::type_identity<DLManagedTensor>());
    drop("dltensor_versioned", std::type_identity<DLManagedTensorVersioned>());
  };
  if (isVersioned) return nb::steal(PyCapsule_New(exported, "dltensor_versioned", dropIfUnused));
  auto* older = new DLManagedTensor{exported->dl_tensor, exported, [](DLManagedTensor* self) {
                                      auto* held = static_cast<DLManagedTensorVersioned*>(self->manager_ctx);
                                      held->deleter(held);
                                      delete self;
                                    }};
  return nb::steal(PyCapsule_New(older, "dltensor", dropIfUnused));
}

std::function<void()> callbackOf(nb::handle callable) {
  return [held = ownerOf(callable)] {
    if (!nb::is_alive()) return;
    const GilHeld gil;
    const nb::error_scope raised;
    auto* function = static_cast<PyObject*>(held.get());
    if (!nb::steal(PyObject_CallNoArgs(function)).is_valid()) PyErr_WriteUnraisable(function);
  };
}

void OutputKind::notice(nb::handle array, const Tensor& tensor) {
  if (isSettled_ || ((isOwn_ || convert_.is_valid() || exchange_ != nullptr) && tensor.onHost())) return;
  if (isNumpy(array) || PyFloat_CheckExact(array.ptr()) || PyLong_CheckExact(array.ptr())) return;
  isSettled_ = !tensor.onHost();
  exchange_ = tensor.onHost() ? exchangeOf(array) : nullptr;
  if (exchange_ != nullptr) return;
  const nb::object found = isTensor(array) ? nb::none() : helper("converter_for")(array.type());
  convert_ = found.is_none() ? nb::object() : found;
  isOwn_ = found.is_none() && (isTensor(array) || !tensor.onHost());
}

nb::object OutputKind::convert(const Tensor& tensor) const {
  if (exchange_ == nullptr) return isOwn_ ? nb::cast(tensor) : convert_.is_valid() ? convert_(tensor) : toNumpy(tensor);
  void* made = nullptr;
  if (exchange_->managed_tensor_to_py_object_no_sync(tensor.exportDLPack(), &made) != 0) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(made));
}

nb::object OutputKind::within(nb::handle buffer, const Tensor& whole, const Tensor& tensor) {
  if (whole.shape() == tensor.shape()) return nb::borrow(buffer);
  if (isTensor(buffer) || !nb::hasattr(buffer, "__getitem__")) return nb::cast(tensor);
  return buffer[nb::make_tuple(nb::slice(tensor.shape()[0]), nb::ellipsis())];
}

}  // namespace ferrule::python
