#include <ferrule/profiler.hpp>

#include <utility>

namespace ferrule {
namespace {

thread_local Profiler* latestProfiler = nullptr;

}  // namespace

Profiler::Profiler() noexcept : outer_(std::exchange(latestProfiler, this)) {}

Profiler::~Profiler() {
  latestProfiler = outer_;
}

Profiler* Profiler::current() noexcept {
  return latestProfiler;
}

}  // namespace ferrule
