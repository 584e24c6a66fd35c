/// What every transport must do. To hold a new one to it, load it in support.cpp and add its scheme below.
#include <ferrule/transport.hpp>

#include <thread>

#include "support.hpp"

namespace ferrule::test {
namespace {

using namespace transport;

using Conformance = OnEachDevice;
RUN_ON_SCHEMES(Conformance, "cpu", "shm", "opencl", "cuda", "vulkan", "example");

std::vector<uint8_t> pattern(size_t count, uint8_t first = 1) {
  std::vector<uint8_t> bytes(count);
  for (size_t i = 0; i < count; ++i) bytes[i] = first + i % 251;
  return bytes;
}

Tensor patternOn(const std::string& uri, int64_t count, uint8_t first = 1) {
  return Tensor(pattern(count, first).data(), {count}).copyTo(uri);
}

/// Reads and writes with the device's own copy commands, never through a host mapping.
std::vector<uint8_t> readByDevice(const Tensor& tensor) {
  std::vector<uint8_t> bytes(tensor.byteSize());
  const auto stream = tensor.memory()->device->createStream(nullptr);
  stream->copy({bytes.data(), 0, true}, {tensor.data(), tensor.byteOffset(), tensor.onHost()}, bytes.size());
  stream->synchronize();
  return bytes;
}

void writeByDevice(const Tensor& tensor, std::vector<uint8_t> bytes) {
  const auto stream = tensor.memory()->device->createStream(nullptr);
  stream->copy({tensor.data(), tensor.byteOffset(), tensor.onHost()}, {bytes.data(), 0, true}, bytes.size());
  stream->synchronize();
}

std::vector<std::string> realUris() {
  std::vector<std::string> uris;
  for (const TransportInfo& info : getAllTransports()) {
    if (!info.scheme.starts_with("described")) uris.push_back(info.uri);
  }
  return uris;
}

TEST_P(Conformance, DescribesItself) {
  const TransportInfo info = openDevice(uri)->info();
  EXPECT_EQ(getUriScheme(uri), info.scheme);
  EXPECT_FALSE(info.name.empty());
  EXPECT_THAT(getBackendForUri(uri).value_or(""), testing::StartsWith("Buffer"));
  EXPECT_THAT(getTransportUrisForDevice(uri), testing::Contains(uri));
  EXPECT_THAT(getAvailableSchemes(), testing::Contains(GetParam()));
  EXPECT_EQ(openDevice(uri), openDevice(uri));
}

TEST_P(Conformance, KeepsBytesOfAnySize) {
  for (const int64_t count : {0, 1, 4097, (9 << 20) + 3}) {
    const Tensor tensor = patternOn(uri, count);
    EXPECT_EQ(tensor.uri(), uri);
    EXPECT_TRUE(valuesOf<uint8_t>(tensor) == pattern(count)) << count;
    if (count == 0) continue;
    writeByDevice(tensor, pattern(count, 9));
    EXPECT_TRUE(readByDevice(tensor) == pattern(count, 9)) << count;
  }
}

TEST_P(Conformance, AStreamCopiesInOrderAtAnyOffset) {
  const Tensor a = patternOn(uri, 100);
  const Tensor b = patternOn(uri, 100, 0);
  std::vector<uint8_t> host{200, 201, 202, 0, 0, 0, 0, 0};
  const auto stream = openDevice(uri)->createStream(nullptr);
  stream->copy({a.data(), 7, a.onHost()}, {host.data(), 1, true}, 2);
  stream->copy({b.data(), 51, b.onHost()}, {a.data(), 6, a.onHost()}, 3);
  stream->copy({host.data(), 3, true}, {b.data(), 50, b.onHost()}, 5);
  stream->synchronize();
  EXPECT_THAT(host, ElementsAre(200, 201, 202, 50, 7, 201, 202, 54));
}

TEST_P(Conformance, EventsOrderCopiesOnSeveralStreams) {
  const auto device = openDevice(uri);
  const std::array streams{device->createStream(nullptr), device->createStream(nullptr)};
  Tensor last = patternOn("cpu://", 5000);
  for (int hop = 0; hop < 20; ++hop) {
    const Tensor next = Tensor::empty(last.type(), last.shape(), hop % 5 == 4 ? "cpu://" : uri);
    next.copyFrom(last, streams[hop % 2].get());
    last = next;
  }
  EXPECT_TRUE(std::ranges::equal(std::span(last.data<uint8_t>(), last.count()), pattern(5000)));
}

TEST_P(Conformance, ForeignMemoryIsReleasedOnceAfterTheWorkOnIt) {
  const Tensor owner = patternOn(uri, 64);
  const Tensor target = patternOn(uri, 64, 0);
  const auto stream = openDevice(uri)->createStream(nullptr);
  int releases = 0;
  {
    const Tensor wrapped = Tensor::wrap(uri, owner.data(), owner.type(), owner.shape(), [&] {
      ++releases;
      writeByDevice(owner, pattern(64, 77));
    });
    const Tensor shared = wrapped.to(uri);
    target.copyFrom(shared, stream.get());
    EXPECT_EQ(releases, 0);
  }
  EXPECT_EQ(releases, 1);
  EXPECT_EQ(valuesOf<uint8_t>(target), pattern(64));
}

TEST_P(Conformance, ACopyFromAPlainViewFollowsItsStreamsEarlierWork) {
  const Tensor source = patternOn(uri, 64);
  const Tensor middle = patternOn(uri, 64, 0);
  const Tensor target = patternOn(uri, 64, 0);
  const auto stream = openDevice(uri)->createStream(nullptr);
  middle.copyFrom(source, stream.get());
  target.copyFrom(Tensor(middle.dlpack()), stream.get());
  EXPECT_EQ(valuesOf<uint8_t>(target), pattern(64));
}

TEST_P(Conformance, AnEventSaysThatItIsDoneOnlyAfterItsWork) {
  const Tensor source = patternOn(uri, 64);
  const auto stream = openDevice(uri)->createStream(nullptr);
  std::vector<uint8_t> read(64);
  stream->copy({read.data()}, {source.data(), source.byteOffset(), source.onHost()}, read.size());
  const auto event = stream->record();
  if (event && !event->isDone()) stream->synchronize();
  EXPECT_EQ(read, pattern(64));
  EXPECT_TRUE(!event || event->isDone());
}

TEST_P(Conformance, RefusesDLPackOfAnotherVersionOrWithoutMemory) {
  DLManagedTensorVersioned* later = patternOn(uri, 10).exportDLPack();
  later->version.major = 2;
  EXPECT_THAT(errorOf(ErrorCode::kInvalidArgument, [&] { Tensor::importDLPack(later); }), HasSubstr("DLPack 2"));
  DLManagedTensorVersioned* hollow = patternOn(uri, 10).exportDLPack();
  hollow->dl_tensor.data = nullptr;
  EXPECT_THAT(errorOf(ErrorCode::kInvalidArgument, [&] { Tensor::importDLPack(hollow); }), HasSubstr("no memory"));
}

TEST_P(Conformance, GoesOutAndInThroughDLPack) {
  DLManagedTensorVersioned* exported = patternOn(uri, 10).readOnly().exportDLPack();
  EXPECT_TRUE(isSameDevice(exported->dl_tensor.device, openDevice(uri)->info().device));
  const void* data = exported->dl_tensor.data;
  const Tensor imported = Tensor::importDLPack(exported);
  EXPECT_EQ(imported.data(), data);
  EXPECT_TRUE(imported.isReadOnly());
  EXPECT_EQ(valuesOf<uint8_t>(imported), pattern(10));
  EXPECT_THAT(errorOf(ErrorCode::kInvalidArgument, [&] { imported.copyFrom(patternOn(uri, 10)); }),
              HasSubstr("writable"));
}

TEST_P(Conformance, ReachesEveryOtherDeviceWithItsStrides) {
  const Tensor whole = patternOn(uri, 12);
  std::array<int64_t, 2> shape{2, 2};
  std::array<int64_t, 2> strides{-6, 2};
  const Tensor view({whole.data(), whole.device(), 2, toDLPack(whole.type()), shape.data(), strides.data(), 7});
  for (const std::string& other : realUris()) {
    EXPECT_THAT(valuesOf<uint8_t>(view.to(other)), ElementsAre(8, 10, 2, 4)) << other;
    const uint64_t before = bytesCopied();
    const Tensor copy = whole.copyTo(other);
    EXPECT_GE(bytesCopied() - before, 12U);
    EXPECT_EQ(readByDevice(copy), pattern(12)) << other;
  }
}

TEST_P(Conformance, SharesForRealOrSaysWhyNot) {
  for (const std::string& other : realUris()) {
    const Tensor here = patternOn(uri, 10000);
    const uint64_t before = bytesCopied();
    try {
      const Tensor there = here.to(other, Transfer::kZeroCopy);
      EXPECT_EQ(there.uri(), other);
      writeByDevice(here, pattern(10000, 3));
      EXPECT_TRUE(readByDevice(there) == pattern(10000, 3)) << other;
      writeByDevice(there, pattern(10000, 4));
      EXPECT_TRUE(readByDevice(here) == pattern(10000, 4)) << other;
      EXPECT_EQ(there.to(uri, Transfer::kZeroCopy).data(), here.data()) << other;
    } catch (const Error& error) {
      EXPECT_THAT(error.what(),
                  testing::MatchesRegex("a tensor on " + uri + " cannot reach " + other + " without a copy: .+"));
    }
    EXPECT_EQ(bytesCopied(), before) << other;
  }
}

TEST_P(Conformance, ServesSeveralThreads) {
  std::vector<std::jthread> threads(4);
  for (size_t t = 0; t < threads.size(); ++t) {
    threads[t] = std::jthread([this, t] {
      for (int i = 1; i < 20; ++i) EXPECT_EQ(valuesOf<uint8_t>(patternOn(uri, i, t).copyTo(uri)), pattern(i, t));
    });
  }
}

TEST(Paths, TheHostsMemoryEntersEachDeviceThatCanMapIt) {
  for (const std::string& other : realUris()) {
    const TransportInfo info = openDevice(other)->info();
    if (info.scheme != "vulkan" && info.scheme != "cuda" && !info.hasUnifiedMemory) continue;
    for (const char* host : {"cpu://", "shm://"}) {
      const Tensor whole = patternOn(host, 9000);
      const Tensor all = whole.to(other, Transfer::kZeroCopy);
      const Tensor slice = Tensor(whole.data<uint8_t>() + 4100, {3}).to(other, Transfer::kZeroCopy);
      writeByDevice(slice, {7, 8, 9});
      EXPECT_EQ(whole.data<uint8_t>()[4102], 9) << host << " into " << other;
      EXPECT_EQ(readByDevice(all)[4100], 7) << host << " into " << other;
    }
  }
}

}  // namespace
}  // namespace ferrule::test
