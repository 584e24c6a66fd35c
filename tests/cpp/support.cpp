#include "support.hpp"

#include <onnx/defs/parser.h>
#include <ferrule/log.hpp>
#include <ferrule/transport.hpp>

#include <cstdlib>
#include <fstream>

namespace ferrule::test {
namespace {

struct ExampleTransport : testing::Environment {
  void SetUp() override { transport::loadTransportPlugin(library("example_device")); }
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): as GoogleTest's own registrations.
[[maybe_unused]] const auto* const kEnvironment = testing::AddGlobalTestEnvironment(new ExampleTransport);

}  // namespace

TemporaryFolder::TemporaryFolder() {
  std::string name = std::filesystem::temp_directory_path() / "ferrule test é XXXXXX";
  path = mkdtemp(name.data());
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  remove_all(path, ignored);
}

size_t entryCount(const std::filesystem::path& folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

std::filesystem::path library(const std::string& name) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib/tests" /
         ("lib" + name + ".so");
}

bool isMapped(const std::string& fileName) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find(fileName) != std::string::npos) return true;
  }
  return false;
}

Engine buildGraph(const std::string& graph, BuildOptions options) {
  ::onnx::ModelProto model;
  const std::string text = R"(<ir_version: 8, opset_import: ["": 17, "c": 1, "zoo": 3, "ferrule": 1]> test )" + graph;
  const auto status = ::onnx::OnnxParser::Parse(model, text.c_str());
  if (!status.IsOK()) throw std::logic_error(status.ErrorMessage());
  if (options.runtime.registry == nullptr && options.runtime.plugins.empty()) {
    options.runtime.plugins = {library("plain"), library("zoo")};
  }
  const std::string bytes = model.SerializeAsString();
  return build(std::as_bytes(std::span(bytes)), options);
}

std::string errorOf(ErrorCode code, const std::function<void()>& body) {
  try {
    body();
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), code) << error.what();
    return error.what();
  }
  ADD_FAILURE() << "no error was thrown";
  return "";
}

void findDevice(const std::string& scheme, std::string& uri) {
  setLogger([](LogLevel /*level*/, std::string_view /*message*/) {});
  const auto devices = transport::getTransportsForScheme(scheme);
  if (!devices.empty()) {
    uri = devices[0].uri;
  } else if (scheme == "cuda" || std::getenv("CI") == nullptr) {
    GTEST_SKIP() << "there is no " << scheme << " device: " << transport::getAbsentSchemes()[scheme];
  } else {
    FAIL() << "in CI only a GPU may be absent";
  }
}

}  // namespace ferrule::test
