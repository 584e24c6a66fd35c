/// What an operator needs to work on `example://0`. It stands for a vendor's own API, as cuda.h does for CUDA.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

namespace example {

/// What a tensor's handle points at. Only work in a queue may touch its bytes.
struct Buffer {
  std::vector<std::byte> bytes;
};

/// What a stream's handle points at.
class Queue {
 public:
  /// Runs `work` later, in order, on another thread.
  virtual void enqueue(std::function<void()> work) = 0;

 protected:
  ~Queue() = default;
};

}  // namespace example
