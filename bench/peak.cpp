// The processor's peak: multiply-adds on one thread that wait for nothing.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "peak.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace bench::HWY_NAMESPACE {

/// Does `count` of them, and gives a number that depends on all.
float multiplyAdd(int64_t count, float factor) {
  namespace hn = hwy::HWY_NAMESPACE;
  constexpr int kChains = 12;
  const hn::CappedTag<float, 16> tag;
  const auto factors = hn::Set(tag, factor);
  hn::Vec<decltype(tag)> sums[kChains];
  for (int i = 0; i < kChains; ++i) sums[i] = hn::Iota(tag, i);
  for (; count > 0; count -= kChains * static_cast<int64_t>(hn::Lanes(tag))) {
    HWY_UNROLL(12)
    for (auto& sum : sums) sum = hn::MulAdd(sum, factors, factors);
  }
  float total = 0;
  for (const auto& sum : sums) total += hn::ReduceSum(tag, sum);
  return total;
}

}  // namespace bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include <chrono>
#include <cstdio>

namespace bench {

HWY_EXPORT(multiplyAdd);

double productsPerSecond(float factor) {
  constexpr int64_t kCount = 1'000'000'000;
  double best = 0;
  for (int round = 0; round < 20; ++round) {
    const auto start = std::chrono::steady_clock::now();
    const volatile float result = HWY_DYNAMIC_DISPATCH(multiplyAdd)(kCount, factor);
    static_cast<void>(result);
    best = HWY_MAX(best, kCount / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

}  // namespace bench

int main(int count, char** /*arguments*/) {
  std::printf("%.4g\n", bench::productsPerSecond(0.5F / static_cast<float>(count)));
}
#endif
