/// A table of functions by name, with microTVM's names, layout and error codes: see docs/bare-metal.md.
///
/// Plain C that is also C++. It needs no heap and no library, and every function is in this header. Lookups may run on
/// several threads at once; a change needs the registry to itself.
#ifndef FERRULE_FUNC_REGISTRY_H_
#define FERRULE_FUNC_REGISTRY_H_

#include <stddef.h>
#include <stdint.h>

#include "name_scan.h"

/// src/micro/func_registry.c defines this, to make the same functions linkable.
#ifndef FERRULE_FUNC_REGISTRY_LINKAGE
#define FERRULE_FUNC_REGISTRY_LINKAGE static inline
#endif

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN(readability-identifier-naming, modernize-use-nullptr): the names are TVM's, and the language is C.

#define TVM_AVERAGE_FUNCTION_NAME_STRLEN_BYTES 10

typedef uint16_t tvm_function_index_t;
typedef uint16_t tvm_module_index_t;

typedef enum {
  kTvmErrorNoError = 0,
  kTvmErrorFunctionNameNotFound = 256,
  kTvmErrorFunctionIndexInvalid = 257,
  kTvmErrorFunctionRegistryFull = 258,
  kTvmErrorRegistryFull = kTvmErrorFunctionRegistryFull,  ///< Its name in TVM's reference.
  kTvmErrorFunctionAlreadyDefined = 259,
  kTvmErrorBufferTooSmall = 260
} tvm_crt_error_t;

typedef union TVMValue {
  int64_t v_int64;
  double v_float64;
  void* v_handle;
  const char* v_str;
} TVMValue;

/// The type codes of the members of TVMValue.
enum { kTVMArgInt = 0, kTVMArgFloat = 2, kTVMOpaqueHandle = 3, kTVMStr = 11 };

/// Gives 0 on success.
typedef int (*TVMBackendPackedCFunc)(TVMValue* args, int* typeCodes, int argCount, TVMValue* result,
                                     int* resultTypeCode, void* resource);

typedef struct TVMFuncRegistry {
  /// A uint16 count in the machine's byte order, at any alignment; then that many names, each with its NUL.
  const char* names;
  const TVMBackendPackedCFunc* funcs;  ///< In the order of the names.
} TVMFuncRegistry;

typedef struct TVMMutableFuncRegistry {
  TVMFuncRegistry registry;
  size_t max_functions;
} TVMMutableFuncRegistry;

FERRULE_FUNC_REGISTRY_LINKAGE uint16_t TVMFuncRegistry_GetNumFuncs(const TVMFuncRegistry* reg) {
  uint16_t count = 0;
  __builtin_memcpy(&count, reg->names, sizeof count);
  return count;
}

/// The names must be in writable memory. Gives 0.
FERRULE_FUNC_REGISTRY_LINKAGE int TVMFuncRegistry_SetNumFuncs(const TVMFuncRegistry* reg, const uint16_t num_funcs) {
  __builtin_memcpy((char*)reg->names, &num_funcs, sizeof num_funcs);
  return 0;
}

FERRULE_FUNC_REGISTRY_LINKAGE const char* TVMFuncRegistry_Get0thFunctionName(const TVMFuncRegistry* reg) {
  return reg->names + sizeof(uint16_t);
}

/// Finds the first function of that name. On failure `function_index` is left as it was.
FERRULE_FUNC_REGISTRY_LINKAGE tvm_crt_error_t TVMFuncRegistry_Lookup(const TVMFuncRegistry* reg, const char* name,
                                                                     tvm_function_index_t* function_index) {
  const size_t count = TVMFuncRegistry_GetNumFuncs(reg);
  const char* end = NULL;
  const size_t index = ferruleScanNames(TVMFuncRegistry_Get0thFunctionName(reg), count, name, &end);
  if (index == count) return kTvmErrorFunctionNameNotFound;
  *function_index = (tvm_function_index_t)index;
  return kTvmErrorNoError;
}

/// On failure `out_func` is left as it was.
FERRULE_FUNC_REGISTRY_LINKAGE tvm_crt_error_t TVMFuncRegistry_GetByIndex(const TVMFuncRegistry* reg,
                                                                         tvm_function_index_t index,
                                                                         TVMBackendPackedCFunc* out_func) {
  if (index >= TVMFuncRegistry_GetNumFuncs(reg)) return kTvmErrorFunctionIndexInvalid;
  *out_func = reg->funcs[index];
  return kTvmErrorNoError;
}

/// Makes an empty registry in `buffer`, which may have any alignment and must outlive it. It takes a function for each
/// 11 + sizeof(void*) bytes, and at most 65,535. The pointers stand at the end, and the names have the rest.
FERRULE_FUNC_REGISTRY_LINKAGE tvm_crt_error_t TVMMutableFuncRegistry_Create(TVMMutableFuncRegistry* reg,
                                                                            uint8_t* buffer, size_t buffer_size_bytes) {
  const size_t pointer = sizeof(TVMBackendPackedCFunc);
  size_t capacity = buffer_size_bytes / (TVM_AVERAGE_FUNCTION_NAME_STRLEN_BYTES + 1 + pointer);
  if (capacity == 0) return kTvmErrorBufferTooSmall;
  if (capacity > UINT16_MAX) capacity = UINT16_MAX;
  uint8_t* funcs = buffer + buffer_size_bytes - capacity * pointer;
  funcs -= (uintptr_t)funcs % pointer;
  reg->registry.names = (const char*)buffer;
  reg->registry.funcs = (const TVMBackendPackedCFunc*)funcs;
  reg->max_functions = capacity;
  buffer[0] = buffer[1] = buffer[2] = 0;
  return kTvmErrorNoError;
}

/// Adds a function with a copy of its name, or with `override` replaces one, also in a full registry. No function can
/// have the empty name: that is kTvmErrorFunctionNameNotFound. A failure changes nothing.
FERRULE_FUNC_REGISTRY_LINKAGE tvm_crt_error_t TVMMutableFuncRegistry_Set(TVMMutableFuncRegistry* reg, const char* name,
                                                                         TVMBackendPackedCFunc func, int override) {
  if (name == NULL || name[0] == '\0') return kTvmErrorFunctionNameNotFound;
  const size_t count = TVMFuncRegistry_GetNumFuncs(&reg->registry);
  const char* end = NULL;
  const size_t index = ferruleScanNames(TVMFuncRegistry_Get0thFunctionName(&reg->registry), count, name, &end);
  TVMBackendPackedCFunc* funcs = (TVMBackendPackedCFunc*)reg->registry.funcs;
  if (index < count && !override) return kTvmErrorFunctionAlreadyDefined;
  if (index == count) {
    const size_t room = (size_t)((const char*)funcs - end);
    const size_t length = ferruleNameLength(name);
    if (count >= reg->max_functions || length >= room) return kTvmErrorFunctionRegistryFull;
    char* copy = (char*)end;
    for (size_t i = 0; i <= length; ++i) copy[i] = name[i];
    // TVM's own lookup reads up to an empty name.
    if (length + 1 < room) copy[length + 1] = '\0';
    TVMFuncRegistry_SetNumFuncs(&reg->registry, (uint16_t)(count + 1));
  }
  funcs[index] = func;
  return kTvmErrorNoError;
}

// NOLINTEND(readability-identifier-naming, modernize-use-nullptr)

#ifdef __cplusplus
}
#endif

#endif  // FERRULE_FUNC_REGISTRY_H_
