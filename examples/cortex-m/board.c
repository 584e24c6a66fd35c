/// The least that runs an exported model on QEMU's Cortex-M4 board, mps2-an386. It reads the model's first input from
/// the host's file input.bin, and writes its first output to output.bin, through semihosting.
#include <ferrule/func_registry.h>

#include "model.h"

enum { kOpen = 0x01, kWrite = 0x05, kRead = 0x06, kExit = 0x20, kReadBytes = 1, kWriteBytes = 5 };

static float input[MODEL_INPUT0_COUNT];
static float output[MODEL_OUTPUT0_COUNT];

static uintptr_t askHost(uintptr_t operation, uintptr_t first, uintptr_t second, uintptr_t third) {
  const uintptr_t block[] = {first, second, third};
  register uintptr_t r0 __asm__("r0") = operation;
  register const uintptr_t* r1 __asm__("r1") = block;
  __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
  return r0;
}

static void stop(int status) {
  askHost(kExit, 0x20026, status, 0);  // The reason: the application has ended.
}

/// Gives 0 if every byte was moved.
static int transfer(int operation, const char* file, void* data, size_t bytes) {
  const uintptr_t mode = operation == kRead ? kReadBytes : kWriteBytes;
  return askHost(operation, askHost(kOpen, (uintptr_t)file, mode, ferruleNameLength(file)), (uintptr_t)data, bytes) !=
         0;
}

/// `model_run(input, output)` does the same.
static int runByName(void) {
  tvm_function_index_t index = 0;
  TVMBackendPackedCFunc run = NULL;
  TVMValue args[] = {{.v_handle = input}, {.v_handle = output}};
  int codes[] = {kTVMOpaqueHandle, kTVMOpaqueHandle};
  return TVMFuncRegistry_Lookup(&model_registry, "run", &index) != kTvmErrorNoError ||
         TVMFuncRegistry_GetByIndex(&model_registry, index, &run) != kTvmErrorNoError ||
         run(args, codes, 2, NULL, NULL, NULL) != 0;
}

static void onFault(void) {
  stop(2);
}

/// QEMU has loaded the variables, and its RAM starts as zeros.
static void onReset(void) {
  *(volatile uint32_t*)0xE000ED88 |= 0xFU << 20;  // Turns the FPU on.
  __asm__ volatile("dsb; isb");
  stop(transfer(kRead, "input.bin", input, sizeof input) || runByName() ||
       transfer(kWrite, "output.bin", output, sizeof output));
}

/// The top of the stack, and the handlers.
__attribute__((section(".vectors"), used)) static void (*const kVectors[])(void) = {(void (*)(void))0x20400000, onReset,
                                                                                    onFault, onFault};
