/// Moves tensors between devices: by sharing their memory where a path exists, and otherwise by the cheapest copy.
#pragma once

#include <ferrule/device.hpp>
#include <ferrule/tensor.hpp>

#include <memory>
#include <mutex>
#include <string>

namespace ferrule::detail {

FERRULE_API std::shared_ptr<transport::Device> deviceOf(const Tensor& tensor);

/// Whether `device` can use the tensor as it is. Shared memory is the host's too.
inline bool isOn(const Tensor& tensor, const transport::Device& device) {
  if (tensor.memory() == nullptr || device.isHost()) return isSameDevice(tensor.device(), device.info().device);
  return tensor.memory()->device.get() == &device;
}

/// The same bytes on `device`; or an absent tensor, and the reason. It waits for nothing.
Tensor shareTensor(const Tensor& from, transport::Device& device, std::string& whyNot);

FERRULE_API Tensor transferTensor(const Tensor& from, transport::Device& device, Transfer transfer);

/// Enqueues a copy between dense tensors, each of which is the host's or the stream's device's. It waits for nothing.
void enqueueCopy(transport::Stream& stream, const Tensor& to, const Tensor& from);

void countCopied(size_t bytes);

/// Holds the device's context mutex if its transport says that its context needs that.
FERRULE_API std::unique_lock<std::recursive_mutex> lockIfExclusive(const transport::Device& device);

}  // namespace ferrule::detail
