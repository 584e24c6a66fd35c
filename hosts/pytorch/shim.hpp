/// PyTorch's stable C interface, as of its version 2.10, from the PyTorch that the process has loaded. It is declared
/// here so that Ferrule builds without PyTorch.
#pragma once

#include <ferrule/data_type.hpp>
#include <ferrule/shared_object.hpp>

#include <array>
#include <cstddef>
#include <cstdint>

namespace ferrule::pytorch {

/// An argument or a result: an int64, a double, or an owning pointer. An optional one is null, or points at one of
/// these that was made with `new`.
using Value = uint64_t;
using BoxedKernel = void (*)(Value* stack, uint64_t argumentCount, uint64_t resultCount);

struct TensorObject;
struct ListObject;
struct StringObject;
struct LibraryObject;

/// The version that `Value` is encoded as.
inline constexpr uint64_t kStableVersion = uint64_t{2} << 56 | uint64_t{10} << 48;

/// Its functions give 0 on success.
struct Shim {
  /// Throws unless PyTorch 2.10 or later is loaded.
  static const Shim& get();

  template <class... Args>
  using Function = int32_t (*)(Args...);

  struct Symbol {
    const SharedObject& library;
    const char* name;

    template <class Pointer>
    operator Pointer() const {
      return library.require<Pointer>(name);
    }
  };

  Shim();

  /// kNone for a type that Ferrule lacks.
  DataType typeOf(int32_t dtype) const;
  int32_t dtypeOf(DataType type) const { return dtypes[static_cast<size_t>(type)]; }
  static void* currentCudaStream(int32_t device);

  SharedObject library = SharedObject::driver("libtorch_cpu.so");
  Function<const char*, const char*, const char*, uint32_t, LibraryObject**> openLibrary =
      Symbol{library, "aoti_torch_library_init_impl"};
  Function<LibraryObject*, const char*, BoxedKernel, uint64_t> implement = Symbol{library, "torch_library_impl"};

  Function<TensorObject*, const void**> data = Symbol{library, "torch_get_const_data_ptr"};
  Function<TensorObject*, int64_t*> rank = Symbol{library, "aoti_torch_get_dim"};
  Function<TensorObject*, int64_t**> sizes = Symbol{library, "aoti_torch_get_sizes"};
  Function<TensorObject*, int64_t**> strides = Symbol{library, "aoti_torch_get_strides"};
  Function<TensorObject*, int64_t*> storageOffset = Symbol{library, "aoti_torch_get_storage_offset"};
  Function<TensorObject*, int64_t*> storageBytes = Symbol{library, "aoti_torch_get_storage_size"};
  Function<TensorObject*, int32_t*> dtype = Symbol{library, "aoti_torch_get_dtype"};
  Function<TensorObject*, int32_t*> deviceType = Symbol{library, "aoti_torch_get_device_type"};
  Function<TensorObject*, int32_t*> deviceIndex = Symbol{library, "aoti_torch_get_device_index"};
  Function<TensorObject*, bool*> isDefined = Symbol{library, "aoti_torch_is_defined"};
  Function<int64_t, const int64_t*, const int64_t*, int32_t, int32_t, int32_t, TensorObject**> empty =
      Symbol{library, "aoti_torch_empty_strided"};
  Function<TensorObject*> deleteTensor = Symbol{library, "aoti_torch_delete_tensor_object"};

  Function<ListObject*, size_t*> listSize = Symbol{library, "torch_list_size"};
  Function<ListObject*, size_t, Value*> listItem = Symbol{library, "torch_list_get_item"};
  Function<ListObject*> deleteList = Symbol{library, "torch_delete_list"};
  Function<StringObject*, size_t*> stringSize = Symbol{library, "torch_string_length"};
  Function<StringObject*, const char**> stringData = Symbol{library, "torch_string_c_str"};
  Function<StringObject*> deleteString = Symbol{library, "torch_delete_string"};

  Function<uint32_t*> threadCount = Symbol{library, "torch_get_num_threads"};
  Function<int64_t, int64_t, int64_t, void (*)(int64_t, int64_t, void*), void*> parallelFor =
      Symbol{library, "torch_parallel_for"};

  int32_t cpu = library.require<Function<>>("aoti_torch_device_type_cpu")();
  int32_t cuda = library.require<Function<>>("aoti_torch_device_type_cuda")();
  std::array<int32_t, FERRULE_BFLOAT16 + 1> dtypes{};  ///< By DataType.
};

[[noreturn, gnu::cold]] void failTo(const char* what);

/// `what` completes "PyTorch could not ...".
inline void check(int32_t status, const char* what) {
  if (status != 0) failTo(what);
}

}  // namespace ferrule::pytorch
