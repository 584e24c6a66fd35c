#pragma once

#include <ferrule/device.hpp>

#include <cstddef>
#include <cstring>

namespace ferrule::transport {

/// The stream of a device whose memory is the host's. It works at once.
class HostStream final : public Stream {
 public:
  using Stream::Stream;

  void copy(Address to, Address from, size_t bytes) override {
    std::memcpy(static_cast<std::byte*>(to.data) + to.offset, static_cast<std::byte*>(from.data) + from.offset, bytes);
  }

  void synchronize() override {}
};

}  // namespace ferrule::transport
