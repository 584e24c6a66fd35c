#include "arrays.hpp"

#include <nanobind/stl/string_view.h>
#include <ferrule/error.hpp>
#include <ferrule/memory.hpp>

#include <memory>
#include <string_view>
#include <utility>

#include "bindings.hpp"
#include "exchange.hpp"
#include "numpy_arrays.hpp"
#include "torch_tensors.hpp"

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

/// Takes `managed` over, also where it throws. Absent for a copy, if the array itself must be `writable`.
template <class Managed>
Tensor adopt(Managed* managed, bool writable) {
  const auto owner = pythonOwner(managed, [](void* held) {
    auto* done = static_cast<Managed*>(held);
    if (done->deleter != nullptr) done->deleter(done);
  });
  uint64_t flags = 0;
  if constexpr (requires { managed->version; }) {
    // Another major version keeps only the deleter in its place.
    if (managed->version.major != DLPACK_MAJOR_VERSION) {
      throw Error(ErrorCode::kInvalidArgument, "it is of DLPack " + std::to_string(managed->version.major) + ", not " +
                                                   std::to_string(DLPACK_MAJOR_VERSION));
    }
    flags = managed->flags;
  }
  if (writable && (flags & DLPACK_FLAG_BITMASK_IS_COPIED) != 0) return {};
  const Tensor tensor(managed->dl_tensor, owner);
  return (flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0 ? tensor.readOnly() : tensor;
}

template <class Managed>
Tensor consume(nb::handle capsule, const char* name, const char* usedName, bool writable) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), name));
  if (managed == nullptr) throw nb::python_error();
  PyCapsule_SetName(capsule.ptr(), usedName);
  return adopt(managed, writable);
}

/// False where the array must be asked in Python.
bool describeLent(nb::handle array, const ArrayType& type, bool writable, void* stream, DLTensor& view) {
  if (type.exchange->dltensor_from_py_object_no_sync == nullptr) return false;
  if (type.exchange->dltensor_from_py_object_no_sync(array.ptr(), &view) != 0) {
    PyErr_Clear();
    return false;
  }
  return isReadyOn(*type.exchange, view, stream) && (!type.isTorch || isPlainTorch(array, view, writable));
}

/// Absent where the array must be asked in Python: to order streams, or for the reason of a refusal.
Tensor fromExchange(nb::handle array, const ImportOptions& options) {
  const ArrayType type = arrayTypeOf(array);
  const DLPackExchangeAPI* exchange = type.exchange;
  if (exchange == nullptr) return {};
  if (DLTensor view{.device = kHost};
      type.isTorch && !describeLent(array, type, options.writable, options.stream, view))
    return {};
  DLManagedTensorVersioned* managed = nullptr;
  if (exchange->managed_tensor_from_py_object_no_sync(array.ptr(), &managed) != 0) {
    PyErr_Clear();
    return {};
  }
  Tensor tensor = adopt(managed, options.writable);
  return tensor && isReadyOn(*exchange, managed->dl_tensor, options.stream) ? std::move(tensor) : Tensor();
}

Tensor fromDLPackProducer(nb::handle array, const ImportOptions& options) {
  const nb::object source = arrayTypeOf(array).isTorch ? shareableTorch(array, options.writable) : nb::borrow(array);
  const nb::object capsule = helper("to_capsule")(source, reinterpret_cast<uintptr_t>(options.stream));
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

/// The deleter of a ferrule.Tensor's memory that is a torch tensor's, by which a write finds that tensor.
struct TorchLoan {
  void operator()(void* /*unused*/) const {}

  std::shared_ptr<void> memory;
  std::shared_ptr<void> lender;
};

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
  const ArrayType type = arrayTypeOf(array);
  // A bare DLTensor does not say that it is read-only, which PyTorch's never are.
  if (type.exchange == nullptr || (mustBeWritable && !type.isTorch)) return false;
  return describeLent(array, type, mustBeWritable, stream, view);
}

Tensor toTrackedTensor(nb::handle array) {
  const Tensor tensor = toTensor(array);
  if (isNumpy(array) || !arrayTypeOf(array).isTorch) return tensor.tracked();
  const std::shared_ptr<void> owner(nullptr, TorchLoan{tensor.owner(), ownerOf(array)});
  return Tensor(tensor.dlpack(), owner).tracked();
}

void noteWrite(nb::handle array) {
  if (isNumpy(array)) return;
  if (isTensor(array)) return noteWrite(*nb::inst_ptr<Tensor>(array));
  if (arrayTypeOf(array).isTorch) bumpTorchVersion(array);
}

void noteWrite(const Tensor& tensor) {
  for (const transport::Memory* memory = tensor.memory(); memory != nullptr; memory = memory->base.get()) {
    if (const auto* loan = std::get_deleter<TorchLoan>(memory->resources))
      bumpTorchVersion(static_cast<PyObject*>(loan->lender.get()));
  }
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
  exchange_ = tensor.onHost() ? arrayTypeOf(array).exchange : nullptr;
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
