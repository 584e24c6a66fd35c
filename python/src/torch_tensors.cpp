#include "torch_tensors.hpp"

#include <ferrule/shared_object.hpp>

#include <optional>

#include "storage.hpp"

namespace ferrule::python {
namespace {

/// An at::Tensor, to which a handle of PyTorch's C interface points too.
struct NativeTensor {
  void* impl;
};

/// How PyTorch lays out a tensor's Python object.
struct TorchObject {
  PyObject head;
  NativeTensor native;
};

const NativeTensor* nativeOf(nb::handle tensor) {
  return &reinterpret_cast<const TorchObject*>(tensor.ptr())->native;
}

/// Asking these through Python would double the time of a call. Only the first two are of PyTorch's stable interface.
struct NativeTorch {
  using Getter = int32_t (*)(const NativeTensor*, int64_t*);
  using Predicate = bool (*)(const NativeTensor*);

  SharedObject library = SharedObject::driver("libtorch_cpu.so");
  Getter storageOffset = library.require<Getter>("aoti_torch_get_storage_offset");
  Getter storageBytes = library.require<Getter>("aoti_torch_get_storage_size");
  Predicate isNegated = library.require<Predicate>("_ZN2at6native6is_negERKNS_6TensorE");
  Predicate isInference = library.require<Predicate>("_ZN2at6native12is_inferenceERKNS_6TensorE");
  bool (*requiresGrad)(void* impl) = library.require<bool (*)(void*)>("_ZNK3c1010TensorImpl13requires_gradEv");
  void (*bumpVersion)(const NativeTensor*) =
      library.require<void (*)(const NativeTensor*)>("_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE");
};

[[gnu::cold]] const NativeTorch* findNativeTorch(nb::handle tensor) try {
  // The base class's own getter, which a subclass cannot have replaced.
  const nb::object getter = nb::module_::import_("torch").attr("Tensor").attr("_cdata");
  const auto impl = nb::cast<uintptr_t>(getter.attr("__get__")(tensor));
  return impl == reinterpret_cast<uintptr_t>(nativeOf(tensor)->impl) ? new NativeTorch : nullptr;
} catch (const std::exception&) {
  return nullptr;
}

/// Null for a PyTorch that has another layout or lacks a function. Its tensors are then asked in Python.
const NativeTorch* nativeTorch(nb::handle tensor) {
  static std::optional<const NativeTorch*> found;  // The GIL guards it.
  if (!found) found = findNativeTorch(tensor);
  return *found;
}

nb::object inPython(const char* name) {
  return nb::module_::import_("ferrule._torch_tensors").attr(name);
}

}  // namespace

bool isTorchType(nb::handle type) {
  const nb::object torch = nb::steal(PyImport_GetModule(nb::str("torch").ptr()));
  if (!torch.is_valid()) {
    PyErr_Clear();
    return false;
  }
  const nb::object base = nb::getattr(torch, "Tensor", nb::none());
  return base.is_type() && PyType_IsSubtype(reinterpret_cast<PyTypeObject*>(type.ptr()),
                                            reinterpret_cast<PyTypeObject*>(base.ptr())) != 0;
}

bool isPlainTorch(nb::handle tensor, const DLTensor& view, bool writable) {
  const NativeTorch* torch = nativeTorch(tensor);
  const NativeTensor* native = nativeOf(tensor);
  if (torch == nullptr || torch->isNegated(native) || (writable && torch->requiresGrad(native->impl))) return false;
  int64_t offset = 0;
  int64_t bytes = 0;
  return torch->storageOffset(native, &offset) == 0 && torch->storageBytes(native, &bytes) == 0 &&
         pytorch::liesInStorage(view, offset, bytes);
}

nb::object shareableTorch(nb::handle tensor, bool writable) {
  return inPython("shareable")(tensor, writable);
}

void bumpTorchVersion(nb::handle tensor) {
  const NativeTorch* torch = nativeTorch(tensor);
  if (torch == nullptr) {
    inPython("bump_version")(tensor);
  } else if (!torch->isInference(nativeOf(tensor))) {  // Those have no version, and autograd never saves one.
    torch->bumpVersion(nativeOf(tensor));
  }
}

}  // namespace ferrule::python
