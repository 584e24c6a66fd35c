#include "core/processor.hpp"

#include <sys/auxv.h>

#include <array>

namespace ferrule::detail {
namespace {

// clang-format off
#define FERRULE_X86_FEATURES(X) \
  X("sse3", SSE3) X("ssse3", SSSE3) X("sse4.1", SSE4_1) X("sse4.2", SSE4_2) X("sse4a", SSE4A) X("popcnt", POPCNT) \
  X("avx", AVX) X("avx2", AVX2) X("fma", FMA) X("f16c", F16C) X("bmi", BMI) X("bmi2", BMI2) X("lzcnt", LZCNT) \
  X("movbe", MOVBE) X("gfni", GFNI) X("avxvnni", AVXVNNI) X("avx512f", AVX512F) X("avx512bw", AVX512BW) \
  X("avx512cd", AVX512CD) X("avx512dq", AVX512DQ) X("avx512vl", AVX512VL) X("avx512ifma", AVX512IFMA) \
  X("avx512vbmi", AVX512VBMI) X("avx512vbmi2", AVX512VBMI2) X("avx512vnni", AVX512VNNI) \
  X("avx512bitalg", AVX512BITALG) X("avx512vpopcntdq", AVX512VPOPCNTDQ) X("avx512bf16", AVX512BF16) \
  X("avx512fp16", AVX512FP16)

// With the word and the bit in which Linux reports each.
#define FERRULE_ARM_FEATURES(X) \
  X("neon", NEON, AT_HWCAP, 1) X("lse", FEATURE_ATOMICS, AT_HWCAP, 8) \
  X("fullfp16", FEATURE_FP16_VECTOR_ARITHMETIC, AT_HWCAP, 10) X("rdm", FEATURE_QRDMX, AT_HWCAP, 12) \
  X("sha3", FEATURE_SHA3, AT_HWCAP, 17) X("dotprod", FEATURE_DOTPROD, AT_HWCAP, 20) \
  X("sve", FEATURE_SVE, AT_HWCAP, 22) X("sve2", FEATURE_SVE2, AT_HWCAP2, 1) \
  X("i8mm", FEATURE_MATMUL_INT8, AT_HWCAP2, 13) X("bf16", FEATURE_BF16_VECTOR_ARITHMETIC, AT_HWCAP2, 14)

#define FERRULE_X86_ROW(name, macro) ProcessorFeature{name, "__" #macro "__"},
#define FERRULE_ARM_ROW(name, macro, word, bit) ProcessorFeature{name, "__ARM_" #macro},
constexpr std::array kFeatures{FERRULE_X86_FEATURES(FERRULE_X86_ROW) FERRULE_ARM_FEATURES(FERRULE_ARM_ROW)};

std::vector<std::string> detectFeatures() {
  std::vector<std::string> found;
#if defined(__x86_64__)
  __builtin_cpu_init();  // This may run during static initialization.
#define FERRULE_ADD(name, macro) if (__builtin_cpu_supports(name)) found.emplace_back(name);
  FERRULE_X86_FEATURES(FERRULE_ADD)
#elif defined(__aarch64__)
#define FERRULE_ADD(name, macro, word, bit) if ((getauxval(word) >> (bit) & 1) != 0) found.emplace_back(name);
  FERRULE_ARM_FEATURES(FERRULE_ADD)
#endif
  return found;
}
// clang-format on

}  // namespace

std::span<const ProcessorFeature> knownFeatures() {
  return kFeatures;
}

std::string_view hostInstructionSet() {
#if defined(__x86_64__)
  return "x86_64";
#elif defined(__aarch64__)
  return "aarch64";
#elif defined(__arm__)
  return "arm";
#else
  return "riscv64";
#endif
}

const std::vector<std::string>& hostFeatures() {
  static const auto& features = *new std::vector(detectFeatures());
  return features;
}

}  // namespace ferrule::detail
