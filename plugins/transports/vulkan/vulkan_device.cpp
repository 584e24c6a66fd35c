#include "vulkan_device.hpp"

#include <unistd.h>

#include "vulkan_stream.hpp"

namespace ferrule::vulkan {
namespace {

constexpr VkBufferUsageFlags kUsage =
    VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT | VK_BUFFER_USAGE_STORAGE_BUFFER_BIT;
constexpr VkMemoryPropertyFlags kMappable = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
constexpr auto kDescriptor = VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT;
constexpr auto kHostPointer = VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT;

bool canExport(VkPhysicalDevice physical) {
  const VkPhysicalDeviceExternalBufferInfo query{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_BUFFER_INFO, nullptr, 0,
                                                 kUsage, kDescriptor};
  VkExternalBufferProperties answer{VK_STRUCTURE_TYPE_EXTERNAL_BUFFER_PROPERTIES};
  api().vkGetPhysicalDeviceExternalBufferProperties(physical, &query, &answer);
  const VkExternalMemoryFeatureFlags features = answer.externalMemoryProperties.externalMemoryFeatures;
  return (features & VK_EXTERNAL_MEMORY_FEATURE_EXPORTABLE_BIT) != 0 &&
         (features & VK_EXTERNAL_MEMORY_FEATURE_DEDICATED_ONLY_BIT) == 0;
}

}  // namespace

struct Device::Buffer {
  explicit Buffer(VkDevice owner) : vk(api()), device(owner) {}
  ~Buffer() {
    vk.vkDestroyBuffer(device, buffer, nullptr);
    vk.vkFreeMemory(device, memory, nullptr);
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  const Api& vk;
  VkDevice device;
  VkBuffer buffer = nullptr;
  VkDeviceMemory memory = nullptr;
  size_t allocatedBytes = 0;
  VkMemoryPropertyFlags flags = 0;
};

struct Device::Request {
  size_t bytes = 0;
  VkMemoryPropertyFlags required = 0;
  VkMemoryPropertyFlags preferred = 0;
  VkExternalMemoryHandleTypeFlags external = 0;
  const void* allocationChain = nullptr;
  uint32_t allowedTypes = UINT32_MAX;
};

uint32_t queueFamilyOf(VkPhysicalDevice physical) {
  const auto families = enumerate<VkQueueFamilyProperties>(api().vkGetPhysicalDeviceQueueFamilyProperties, physical);
  return std::ranges::find_if(
             families,
             [](const VkQueueFamilyProperties& family) {
               return (family.queueFlags & (VK_QUEUE_GRAPHICS_BIT | VK_QUEUE_COMPUTE_BIT | VK_QUEUE_TRANSFER_BIT)) != 0;
             }) -
         families.begin();
}

Device::Device(const transport::TransportInfo& info, VkPhysicalDevice physical, std::shared_ptr<void> context)
    : transport::Device(info), context_(std::move(context)), queueFamily_(queueFamilyOf(physical)) {
  api().vkGetPhysicalDeviceMemoryProperties(physical, &memory_);
  // An extension's function is null unless the extension was enabled, which in an application's device it may not be.
  hostPointerProperties_ = reinterpret_cast<PFN_vkGetMemoryHostPointerPropertiesEXT>(
      api().vkGetDeviceProcAddr(native(), "vkGetMemoryHostPointerPropertiesEXT"));
  if (canExport(physical))
    exportDescriptor_ = reinterpret_cast<PFN_vkGetMemoryFdKHR>(api().vkGetDeviceProcAddr(native(), "vkGetMemoryFdKHR"));
  VkPhysicalDeviceExternalMemoryHostPropertiesEXT host{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_MEMORY_HOST_PROPERTIES_EXT};
  VkPhysicalDeviceProperties2 properties{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &host};
  if (hostPointerProperties_ != nullptr) api().vkGetPhysicalDeviceProperties2(physical, &properties);
  hostAlignment_ = host.minImportedHostPointerAlignment;
}

std::shared_ptr<Device::Buffer> Device::createBuffer(const Request& request) const {
  auto made = std::make_shared<Buffer>(native());
  const VkExternalMemoryBufferCreateInfo external{VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO, nullptr,
                                                  request.external};
  const VkBufferCreateInfo buffer{VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, request.external != 0 ? &external : nullptr, 0,
                                  std::max<size_t>(request.bytes, 1), kUsage};
  check(api().vkCreateBuffer(native(), &buffer, nullptr, &made->buffer), "vkCreateBuffer");
  VkMemoryRequirements needs{};
  api().vkGetBufferMemoryRequirements(native(), made->buffer, &needs);
  if (request.external == kHostPointer && needs.size > request.bytes)
    throw Error(ErrorCode::kDevice, "a buffer needs more than those pages");

  const auto findType = [&](VkMemoryPropertyFlags flags) {
    uint32_t type = 0;
    while (type < memory_.memoryTypeCount && (((needs.memoryTypeBits & request.allowedTypes) >> type & 1) == 0 ||
                                              (memory_.memoryTypes[type].propertyFlags & flags) != flags)) {
      ++type;
    }
    return type;
  };
  uint32_t type = findType(request.required | request.preferred);
  if (type == memory_.memoryTypeCount) type = findType(request.required);
  if (type == memory_.memoryTypeCount) throw Error(ErrorCode::kDevice, info().uri + " has no suitable type of memory");

  const VkMemoryAllocateInfo allocation{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, request.allocationChain, needs.size,
                                        type};
  check(api().vkAllocateMemory(native(), &allocation, nullptr, &made->memory), "vkAllocateMemory");
  check(api().vkBindBufferMemory(native(), made->buffer, made->memory, 0), "vkBindBufferMemory");
  made->allocatedBytes = needs.size;
  made->flags = memory_.memoryTypes[type].propertyFlags;
  return made;
}

Device::MemoryPointer Device::describeOwn(const std::shared_ptr<Buffer>& buffer, size_t bytes,
                                          VkMemoryPropertyFlags toMap) {
  auto memory = describe(buffer->buffer, bytes, buffer);
  if ((buffer->flags & toMap) == toMap)
    check(api().vkMapMemory(native(), buffer->memory, 0, VK_WHOLE_SIZE, 0, &memory->host), "vkMapMemory");
  return memory;
}

Device::MemoryPointer Device::allocate(size_t bytes) {
  const VkExportMemoryAllocateInfo exported{VK_STRUCTURE_TYPE_EXPORT_MEMORY_ALLOCATE_INFO, nullptr, kDescriptor};
  Request request{.bytes = bytes, .preferred = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT};
  if (exportDescriptor_ != nullptr)
    std::tie(request.external, request.allocationChain) = std::pair(kDescriptor, &exported);
  const auto buffer = createBuffer(request);
  auto memory = describeOwn(buffer, bytes, kMappable | VK_MEMORY_PROPERTY_HOST_CACHED_BIT);
  if (exportDescriptor_ == nullptr) return memory;
  memory->exportMemory = [held = buffer.get(), get = exportDescriptor_] {
    const VkMemoryGetFdInfoKHR wanted{VK_STRUCTURE_TYPE_MEMORY_GET_FD_INFO_KHR, nullptr, held->memory, kDescriptor};
    transport::ExportedMemory result{.size = held->allocatedBytes};
    check(get(held->device, &wanted, &result.descriptor), "vkGetMemoryFdKHR");
    return result;
  };
  return memory;
}

Device::MemoryPointer Device::allocateStaging(size_t bytes) {
  return describeOwn(createBuffer({bytes, kMappable, VK_MEMORY_PROPERTY_HOST_CACHED_BIT}), bytes, kMappable);
}

Device::MemoryPointer Device::share(const MemoryPointer& from, std::string& /*whyNot*/) {
  if (!from->device->isHost()) throw Error(ErrorCode::kDevice, "Vulkan takes on the host's memory alone");
  if (hostPointerProperties_ == nullptr)
    throw Error(ErrorCode::kDevice, "the device lacks VK_EXT_external_memory_host");
  // Vulkan takes whole pages. Those that the range lies in are mapped, and only the range is ever touched.
  const size_t before = reinterpret_cast<uintptr_t>(from->host) % hostAlignment_;
  const size_t bytes = (before + from->size + hostAlignment_ - 1) / hostAlignment_ * hostAlignment_;
  if (std::cmp_greater(hostAlignment_, getpagesize()) && bytes != from->size) {
    throw Error(ErrorCode::kDevice, "the device needs an alignment of " + std::to_string(hostAlignment_) + " bytes");
  }
  const VkImportMemoryHostPointerInfoEXT imported{VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT, nullptr,
                                                  kHostPointer, static_cast<std::byte*>(from->host) - before};
  VkMemoryHostPointerPropertiesEXT properties{VK_STRUCTURE_TYPE_MEMORY_HOST_POINTER_PROPERTIES_EXT};
  check(hostPointerProperties_(native(), kHostPointer, imported.pHostPointer, &properties), "importing host memory");
  const auto buffer = createBuffer({bytes, kMappable, 0, kHostPointer, &imported, properties.memoryTypeBits});
  auto memory = describe(buffer->buffer, from->size, buffer, from);
  memory->offset = before;
  return memory;
}

std::unique_ptr<transport::Stream> Device::createStream(void* native) {
  if (native != nullptr) throw Error(ErrorCode::kInvalidArgument, info().uri + " takes no stream of the caller's");
  return std::make_unique<Stream>(*this);
}

}  // namespace ferrule::vulkan
