/// The Vulkan loader, opened at run time.
#pragma once

#include <vulkan/vulkan_core.h>
#include <ferrule/error.hpp>
#include <ferrule/shared_object.hpp>

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace ferrule::vulkan {

struct Api {
  SharedObject library = SharedObject::driver("libvulkan.so.1");
  FERRULE_IMPORT(library, vkAllocateCommandBuffers);
  FERRULE_IMPORT(library, vkAllocateMemory);
  FERRULE_IMPORT(library, vkBeginCommandBuffer);
  FERRULE_IMPORT(library, vkBindBufferMemory);
  FERRULE_IMPORT(library, vkCmdCopyBuffer);
  FERRULE_IMPORT(library, vkCmdPipelineBarrier);
  FERRULE_IMPORT(library, vkCreateBuffer);
  FERRULE_IMPORT(library, vkCreateCommandPool);
  FERRULE_IMPORT(library, vkCreateDevice);
  FERRULE_IMPORT(library, vkCreateFence);
  FERRULE_IMPORT(library, vkCreateInstance);
  FERRULE_IMPORT(library, vkDestroyBuffer);
  FERRULE_IMPORT(library, vkDestroyCommandPool);
  FERRULE_IMPORT(library, vkDestroyDevice);
  FERRULE_IMPORT(library, vkDestroyFence);
  FERRULE_IMPORT(library, vkEndCommandBuffer);
  FERRULE_IMPORT(library, vkEnumerateDeviceExtensionProperties);
  FERRULE_IMPORT(library, vkEnumeratePhysicalDevices);
  FERRULE_IMPORT(library, vkFreeMemory);
  FERRULE_IMPORT(library, vkGetBufferMemoryRequirements);
  FERRULE_IMPORT(library, vkGetDeviceProcAddr);
  FERRULE_IMPORT(library, vkGetDeviceQueue);
  FERRULE_IMPORT(library, vkGetPhysicalDeviceExternalBufferProperties);
  FERRULE_IMPORT(library, vkGetPhysicalDeviceMemoryProperties);
  FERRULE_IMPORT(library, vkGetPhysicalDeviceProperties);
  FERRULE_IMPORT(library, vkGetPhysicalDeviceProperties2);
  FERRULE_IMPORT(library, vkGetPhysicalDeviceQueueFamilyProperties);
  FERRULE_IMPORT(library, vkMapMemory);
  FERRULE_IMPORT(library, vkQueueSubmit);
  FERRULE_IMPORT(library, vkResetFences);
  FERRULE_IMPORT(library, vkWaitForFences);
};

inline const Api& api() {
  static const Api& loaded = *new Api;
  return loaded;
}

inline void check(VkResult result, const char* what) {
  if (result >= VK_SUCCESS) return;
  const bool isMemory = result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY;
  throw Error(ErrorCode::kDevice, std::string(what) + " failed with Vulkan error " + std::to_string(result) +
                                      (isMemory ? " (out of memory)" : ""));
}

/// Calls a function whose last parameters are a count and an array.
template <class T, class Query, class... Args>
std::vector<T> enumerate(Query query, Args... args) {
  uint32_t count = 0;
  query(args..., &count, nullptr);
  std::vector<T> values(count);
  query(args..., &count, values.data());
  values.resize(std::min<size_t>(count, values.size()));
  return values;
}

inline bool hasExtension(VkPhysicalDevice device, std::string_view name) {
  return std::ranges::any_of(
      enumerate<VkExtensionProperties>(api().vkEnumerateDeviceExtensionProperties, device, nullptr),
      [&](const VkExtensionProperties& each) { return each.extensionName == name; });
}

}  // namespace ferrule::vulkan
