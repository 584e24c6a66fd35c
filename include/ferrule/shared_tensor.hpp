/// Hands tensors in `shm://` memory to another process, without a copy. Failures throw `Error`.
#pragma once

#include <ferrule/export.hpp>
#include <ferrule/tensor.hpp>

#include <string>
#include <string_view>

namespace ferrule {

/// Sends over a connected Unix socket, once the enqueued work on the tensor is done. Both processes then see the same
/// bytes, which live until both have let go of them. Taking turns with them is up to the two.
FERRULE_API void sendTensor(int socket, const Tensor& tensor);

/// Waits for a tensor. Throws, with the code `kIo`, when the other process has gone.
FERRULE_API Tensor receiveTensor(int socket);

/// For a channel of your own that can carry a descriptor.
struct SharedTensor {
  int descriptor = -1;  ///< The caller's to close.
  std::string layout;
};

FERRULE_API SharedTensor exportShared(const Tensor& tensor);
/// Takes `descriptor` over, also where it fails.
FERRULE_API Tensor importShared(int descriptor, std::string_view layout);

}  // namespace ferrule
