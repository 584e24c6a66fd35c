/// Runs two of zoo.kernel's kernels from the shared library that an engine holds for a CPU target, with nothing of
/// Ferrule's but its C headers.
#include <dlfcn.h>
#include <ferrule/cpu_launch.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

enum { kThreads = 4, kStackBytes = 1 << 16 };

static const TVMFuncRegistry* kernels;
static float x[] = {1, 2, 3, 4, 5};
static float stats[2];
static float scratch[kThreads];
static ucontext_t scheduler;
static ucontext_t threads[kThreads];
static int ended;

static TVMBackendPackedCFunc find(const char* name) {
  tvm_function_index_t index = 0;
  if (kernels == NULL || TVMFuncRegistry_Lookup(kernels, name, &index) != kTvmErrorNoError) abort();
  return kernels->funcs[index];
}

static void barrier(FerruleCpuLaunch* launch) {
  swapcontext(&threads[launch->thread[0]], &scheduler);
}

static void runThread(int thread) {
  TVMValue args[] = {{.v_handle = x}, {.v_handle = stats}, {.v_int64 = 1}};
  FerruleCpuLaunch launch = {{1, 1, 1}, {kThreads, 1, 1}, 0, 1, scratch, {thread, 0, 0}, thread == 0, barrier};
  find("rowStats")(args, NULL, 3, NULL, NULL, &launch);
  ++ended;
}

int main(int argc, char** argv) {
  kernels = dlsym(dlopen(argv[argc - 1], RTLD_NOW), "ferruleKernels");
  TVMValue args[] = {{.v_handle = x}, {.v_int64 = 4}};
  FerruleCpuLaunch launch = {{2, 1, 1}, {3, 1, 1}, 0, 2};
  find("increment")(args, NULL, 2, NULL, NULL, &launch);
  printf("increment: %g %g %g %g %g\n", x[0], x[1], x[2], x[3], x[4]);

  static char stacks[kThreads][kStackBytes];
  for (int thread = 0; thread < kThreads; ++thread) {
    getcontext(&threads[thread]);
    threads[thread].uc_stack = (stack_t){.ss_sp = stacks[thread], .ss_size = kStackBytes};
    threads[thread].uc_link = &scheduler;
    makecontext(&threads[thread], (void (*)(void))runThread, 1, thread);
  }
  for (int thread = 0; ended < kThreads; thread = (thread + 1) % kThreads) swapcontext(&scheduler, &threads[thread]);
  printf("rowStats: %g %g\n", stats[0], stats[1]);
  return 0;
}
