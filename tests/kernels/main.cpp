// Compares the CPU's kernels with plain loops, on each instruction set that the processor has.
#include <hwy/detect_targets.h>
#include <hwy/targets.h>

#include <cstdio>

#include "harness.hpp"

#ifdef HWY_COMPILE_ONLY_STATIC
// Highway's library is not there for another processor, and this is all that one target needs of it.
namespace hwy {
void Abort(const char* /*file*/, int /*line*/, const char* /*format*/, ...) {
  std::abort();
}
}  // namespace hwy
#endif

namespace {

int failuresOn(int64_t target, int seeds) {
  using namespace ferrule::dense::test;
  int failures = 0;
  for (int seed = 0; seed < seeds; ++seed) {
    for (const auto check : {checkConvolution, checkPool, checkCopy, checkStep, checkReductions, checkProduct,
                             checkAttention, checkNormalization}) {
      Trial trial(seed);
      check(trial);
      failures += trial.failures;
    }
  }
  std::printf("%s: %d failures\n", hwy::TargetName(target), failures);
  return failures;
}

}  // namespace

int main(int count, char** arguments) try {
  const int seeds = count > 1 ? std::stoi(arguments[1]) : 200;
#ifdef HWY_COMPILE_ONLY_STATIC
  const int failures = failuresOn(HWY_STATIC_TARGET, seeds);
#else
  int failures = 0;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    failures += failuresOn(target, seeds);
  }
#endif
  return failures == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
