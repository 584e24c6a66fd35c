#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>
#include <ferrule/shared_tensor.hpp>
#include <ferrule/transport.hpp>

#include <cerrno>
#include <cstring>
#include <system_error>
#include <utility>

#include "core/fail.hpp"
#include "transport/layout.hpp"

namespace ferrule {
namespace {

using detail::fail;

constexpr const char* kSharedUri = "shm://";

struct Layout {
  std::array<char, 8> magic{'F', 'E', 'R', 'S', 'H', 'M', '1'};
  int32_t type = 0;
  int16_t rank = 0;
  int16_t isReadOnly = 0;
  int64_t offset = 0;
  std::array<int64_t, kMaxRank> shape{};
  std::array<int64_t, kMaxRank> strides{};
};

struct Descriptor {
  explicit Descriptor(int held = -1) : number(held) {}
  ~Descriptor() {
    if (number >= 0) close(number);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int number;
};

/// A message of some bytes and room for one descriptor.
struct Message {
  Message(char* bytes, size_t size) : data{bytes, size} {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = CMSG_LEN(sizeof(int));
  }

  iovec data;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

/// The bytes that a call moved, which is 0 where it should be made again.
size_t progressOf(ssize_t result, int socket, int16_t readiness, const char* verb) {
  if (result > 0) return result;
  if (result == 0 || errno == EPIPE || errno == ECONNRESET)
    fail(ErrorCode::kIo, "cannot {} a tensor: the other process has gone", verb);
  if (errno != EINTR && errno != EAGAIN)
    fail(ErrorCode::kIo, "cannot {} a tensor: {}", verb, std::generic_category().message(errno));
  pollfd waiting{socket, readiness, 0};
  poll(&waiting, 1, -1);
  return 0;
}

/// Whether every element lies in `size` bytes. The other process may have sent anything, so nothing may overflow.
bool fitsIn(const Layout& layout, const Tensor& tensor, int64_t size) {
  const auto element = static_cast<int64_t>(sizeOf(tensor.type()));
  for (size_t axis = 0; axis < tensor.shape().size(); ++axis) {
    const int64_t most = size / element / std::max<int64_t>(tensor.shape()[axis] - 1, 1);
    if (tensor.count() > 1 && tensor.shape()[axis] > 1 &&
        (tensor.strides()[axis] > most || tensor.strides()[axis] < -most))
      return false;
  }
  const auto [lowest, end] = detail::reachOf(tensor);
  return layout.offset >= -lowest && layout.offset <= size - end;
}

}  // namespace

SharedTensor exportShared(const Tensor& tensor) {
  const transport::Memory* memory = tensor.memory();
  while (memory != nullptr && memory->device->info().uri != kSharedUri) memory = memory->base.get();
  if (memory == nullptr || !memory->exportMemory) {
    fail(ErrorCode::kInvalidArgument,
         "only a tensor that was allocated on shm:// can go to another process, and this is on {}", tensor.uri());
  }
  tensor.wait();
  Layout layout{.type = static_cast<int32_t>(tensor.type()),
                .rank = static_cast<int16_t>(tensor.shape().size()),
                .isReadOnly = tensor.isReadOnly(),
                .offset = detail::hostAddressOf(tensor) - static_cast<std::byte*>(memory->host)};
  std::ranges::copy(tensor.shape(), layout.shape.begin());
  std::ranges::copy(tensor.strides(), layout.strides.begin());
  std::string bytes(reinterpret_cast<const char*>(&layout), sizeof layout);
  return {memory->exportMemory().descriptor, std::move(bytes)};
}

Tensor importShared(int descriptor, std::string_view layout) {
  Descriptor owned(descriptor);
  Layout read;
  if (layout.size() == sizeof read) std::memcpy(&read, layout.data(), sizeof read);
  if (layout.size() != sizeof read || read.magic != Layout().magic || descriptor < 0) {
    fail(ErrorCode::kInvalidArgument, "what was received is no tensor");
  }
  const auto device = transport::openDevice(kSharedUri);
  const auto memory = device->importMemory(std::exchange(owned.number, -1));
  const Tensor view(
      {memory->host, kHost, read.rank, toDLPack(fromOnnx(read.type)), read.shape.data(), read.strides.data(), 0});
  if (!fitsIn(read, view, static_cast<int64_t>(memory->size))) {
    fail(ErrorCode::kInvalidArgument, "a tensor that was received lies outside its memory");
  }
  return (read.isReadOnly != 0 ? view.readOnly() : view).movedTo(memory, read.offset);
}

void sendTensor(int socket, const Tensor& tensor) {
  SharedTensor shared = exportShared(tensor);
  const Descriptor owned(shared.descriptor);
  for (size_t sent = 0; sent < shared.layout.size();) {
    Message message(shared.layout.data() + sent, shared.layout.size() - sent);
    cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
    *rights = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(CMSG_DATA(rights), &owned.number, sizeof(int));
    if (sent > 0) message.header.msg_controllen = 0;
    sent += progressOf(sendmsg(socket, &message.header, MSG_NOSIGNAL), socket, POLLOUT, "send");
  }
}

Tensor receiveTensor(int socket) {
  std::string layout(sizeof(Layout), '\0');
  Descriptor owned;
  for (size_t received = 0; received < layout.size();) {
    Message message(layout.data() + received, layout.size() - received);
    if (owned.number >= 0) message.header.msg_controllen = 0;
    const size_t got = progressOf(recvmsg(socket, &message.header, MSG_CMSG_CLOEXEC), socket, POLLIN, "receive");
    const cmsghdr* rights = got > 0 ? CMSG_FIRSTHDR(&message.header) : nullptr;
    if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == CMSG_LEN(sizeof(int))) {
      std::memcpy(&owned.number, CMSG_DATA(rights), sizeof(int));
    }
    received += got;
  }
  return importShared(std::exchange(owned.number, -1), layout);
}

}  // namespace ferrule
