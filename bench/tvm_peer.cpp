// tvm-ffi's side of the overheads. overheads.py compiles it, since only the peers' environment has those headers.
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>

#include <span>
#include <string>
#include <vector>

namespace {

void addFirst(tvm::ffi::TensorView a, tvm::ffi::TensorView b, tvm::ffi::TensorView c) {
  *static_cast<float*>(c.data_ptr()) = *static_cast<float*>(a.data_ptr()) + *static_cast<float*>(b.data_ptr());
}

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(add_first, addFirst);

extern "C" void peerRegister(const std::vector<std::string>& names) {
  for (const std::string& name : names)
    tvm::ffi::Function::SetGlobal(name, tvm::ffi::Function::FromTyped(addFirst), true);
}

extern "C" size_t peerLookUp(std::span<const std::string> names) {
  size_t found = 0;
  for (const std::string& name : names) found += tvm::ffi::Function::GetGlobal(name).has_value() ? 1 : 0;
  return found;
}

extern "C" void peerCall(DLTensor* tensors, int count) {
  static const auto function = tvm::ffi::Function::FromTyped(addFirst);
  for (int i = 0; i < count; ++i) function(&tensors[0], &tensors[1], &tensors[2]);
}
