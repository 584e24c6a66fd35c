/// Host memory in anonymous files, whose descriptors other processes can be given. Nothing has a name, so nothing is
/// left behind when a process is killed.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <ferrule/error.hpp>
#include <ferrule/host_stream.hpp>
#include <ferrule/transport.hpp>

#include <algorithm>
#include <cerrno>
#include <system_error>

namespace ferrule::shm {
namespace {

using namespace transport;

void check(bool worked, const char* what) {
  if (!worked)
    throw Error(ErrorCode::kDevice,
                std::string("cannot ") + what + " shared memory: " + std::generic_category().message(errno));
}

struct Mapping {
  explicit Mapping(int file) : descriptor(file) {}
  ~Mapping() {
    if (address != MAP_FAILED) munmap(address, size);
    if (descriptor >= 0) close(descriptor);
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  int descriptor;
  void* address = MAP_FAILED;
  size_t size = 0;
};

class ShmDevice final : public Device {
 public:
  using Device::Device;

  std::shared_ptr<Memory> allocate(size_t bytes) override {
    const auto mapping = std::make_shared<Mapping>(memfd_create("ferrule-tensor", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    check(mapping->descriptor >= 0, "create");
    mapping->size = std::max<size_t>(bytes, 1);
    check(ftruncate(mapping->descriptor, static_cast<off_t>(mapping->size)) == 0, "size");
    check(fcntl(mapping->descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0, "seal");
    return map(mapping);
  }

  std::shared_ptr<Memory> importMemory(int descriptor) override {
    const auto mapping = std::make_shared<Mapping>(descriptor);
    // A file that its sender could shrink would kill this process at the next read.
    const int seals = fcntl(descriptor, F_GET_SEALS);
    if (seals < 0 || (seals & F_SEAL_SHRINK) == 0) {
      throw Error(ErrorCode::kInvalidArgument, "the descriptor that was received is no sealed memory file");
    }
    struct stat status{};
    check(fstat(descriptor, &status) == 0, "examine");
    mapping->size = status.st_size;
    return map(mapping);
  }

  std::unique_ptr<Stream> createStream(void* /*native*/) override { return std::make_unique<HostStream>(*this); }

 private:
  std::shared_ptr<Memory> map(const std::shared_ptr<Mapping>& mapping) {
    mapping->address = mmap(nullptr, mapping->size, PROT_READ | PROT_WRITE, MAP_SHARED, mapping->descriptor, 0);
    check(mapping->address != MAP_FAILED, "map");
    auto memory = describe(mapping->address, mapping->size, mapping);
    memory->exportMemory = [held = mapping.get()] {
      const int copy = fcntl(held->descriptor, F_DUPFD_CLOEXEC, 0);
      check(copy >= 0, "export");
      return ExportedMemory{copy, held->size};
    };
    return memory;
  }
};

class ShmTransport final : public TransportPlugin {
 public:
  std::string scheme() const override { return "shm"; }
  DLDeviceType deviceType() const override { return kDLCPU; }

  void declare() const override {
    declareBackendHandlesScheme("BufferShm", "shm");
    declareSchemeInterop("BufferShm", "shm", "cpu", true);
  }

  std::vector<TransportInfo> discover() override {
    return {{.uri = "shm://", .scheme = "shm", .name = "CPU", .identity = kHostIdentity}};
  }

  std::shared_ptr<Device> open(const TransportInfo& info, const std::shared_ptr<void>& /*context*/) override {
    return std::make_shared<ShmDevice>(info);
  }
};

}  // namespace
}  // namespace ferrule::shm

ferrule::transport::TransportPlugin* ferruleTransportPlugin() {
  return new ferrule::shm::ShmTransport;
}
