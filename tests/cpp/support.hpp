#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <ferrule/builder.hpp>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "allocations.hpp"

namespace ferrule::test {

using testing::AllOf;
using testing::ElementsAre;
using testing::ElementsAreArray;
using testing::HasSubstr;
using testing::IsEmpty;

#ifdef __SANITIZE_THREAD__
inline constexpr bool kHasThreadSanitizer = true;
#else
inline constexpr bool kHasThreadSanitizer = false;
#endif

/// The test plugin `libNAME.so`.
std::filesystem::path library(const std::string& name);

bool isMapped(const std::string& fileName);

/// Builds a graph in ONNX's text form, with the plugins `plain` and `zoo` unless `options` names a registry or others.
Engine buildGraph(const std::string& graph, BuildOptions options = {});

/// The message of the `Error` that `body` must throw with `code`.
std::string errorOf(ErrorCode code, const std::function<void()>& body);

struct TemporaryFolder {
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  std::filesystem::path path;
};

size_t entryCount(const std::filesystem::path& folder);

inline size_t descriptorCount() {
  return entryCount("/proc/self/fd");
}

template <class T>
Tensor tensorOf(const std::vector<T>& values, const Shape& shape) {
  return Tensor(values.data(), shape).copyTo("cpu://");
}

inline Tensor floats(const std::vector<float>& values) {
  return tensorOf(values, {std::ssize(values)});
}

template <class T = float>
std::vector<T> valuesOf(const Tensor& tensor) {
  const Tensor host = tensor.copyTo("cpu://");
  return {host.data<T>(), host.data<T>() + host.count()};
}

/// Sets `uri` to the scheme's first device; where it has none, skips the test.
void findDevice(const std::string& scheme, std::string& uri);

/// Runs on the first device of each scheme, and skips a scheme that has none.
class OnEachDevice : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { findDevice(GetParam(), uri); }
  Engine build(const std::string& graph) const { return buildGraph(graph, {.targets = {uri}}); }

  std::string uri;
};

}  // namespace ferrule::test

#define RUN_ON_SCHEMES(Suite, ...) \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values(__VA_ARGS__), [](const auto& test) { return test.param; })
