#pragma once

#include <ferrule/device.hpp>

#include <memory>
#include <string>

#include "vulkan_api.hpp"

namespace ferrule::vulkan {

/// The first family whose queues can copy. Ferrule uses its queue 0.
uint32_t queueFamilyOf(VkPhysicalDevice physical);

/// Buffers and copies. A tensor's handle is a VkBuffer.
class Device final : public transport::Device {
 public:
  using MemoryPointer = std::shared_ptr<transport::Memory>;

  Device(const transport::TransportInfo& info, VkPhysicalDevice physical, std::shared_ptr<void> context);

  /// In the device's own memory; mapped too where the host can read that at full speed.
  MemoryPointer allocate(size_t bytes) override;
  MemoryPointer share(const MemoryPointer& from, std::string& whyNot) override;
  std::unique_ptr<transport::Stream> createStream(void* native) override;

  /// Mapped memory for copies to pass through.
  MemoryPointer allocateStaging(size_t bytes);
  VkDevice native() const { return static_cast<VkDevice>(context_.get()); }
  uint32_t queueFamily() const { return queueFamily_; }

 private:
  struct Buffer;
  struct Request;

  std::shared_ptr<Buffer> createBuffer(const Request& request) const;
  MemoryPointer describeOwn(const std::shared_ptr<Buffer>& buffer, size_t bytes, VkMemoryPropertyFlags toMap);

  std::shared_ptr<void> context_;
  uint32_t queueFamily_;
  VkPhysicalDeviceMemoryProperties memory_{};
  size_t hostAlignment_ = 0;
  PFN_vkGetMemoryHostPointerPropertiesEXT hostPointerProperties_ = nullptr;
  PFN_vkGetMemoryFdKHR exportDescriptor_ = nullptr;
};

}  // namespace ferrule::vulkan
