#include "shim.hpp"

#include <ferrule/error.hpp>
#include <ferrule/operator.hpp>

#include <algorithm>
#include <string>

namespace ferrule::pytorch {

const Shim& Shim::get() {
  static const auto& shim = *new Shim;
  return shim;
}

Shim::Shim() {
  for (int32_t code = 0; code < std::ssize(dtypes); ++code) {
    const DataType type = fromOnnx(code);
    const std::string getter = "aoti_torch_dtype_" + std::string(nameOf(type));
    dtypes[code] = type != DataType::kNone ? library.require<Function<>>(getter.c_str())() : -1;
  }
}

DataType Shim::typeOf(int32_t dtype) const {
  return fromOnnx(static_cast<int32_t>(std::ranges::find(dtypes, dtype) - dtypes.begin()));
}

void* Shim::currentCudaStream(int32_t device) {
  static const auto current =
      SharedObject::driver("libtorch_cuda.so").require<Function<int32_t, void**>>("aoti_torch_get_current_cuda_stream");
  void* stream = nullptr;
  check(current(device, &stream), "name its current CUDA stream");
  return stream != nullptr ? stream : cudaDefaultStream();
}

void failTo(const char* what) {
  throw Error(ErrorCode::kDevice, std::string("PyTorch could not ") + what);
}

}  // namespace ferrule::pytorch
