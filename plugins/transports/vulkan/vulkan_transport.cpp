#include <ferrule/transport.hpp>

#include "vulkan_device.hpp"

namespace ferrule::vulkan {
namespace {

using transport::NativeHandleType;
using transport::TransportInfo;

/// Without its URI. `device` may be of any instance of Vulkan 1.1 or later.
TransportInfo describe(VkPhysicalDevice device) {
  VkPhysicalDevicePCIBusInfoPropertiesEXT pci{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT};
  VkPhysicalDeviceIDProperties ids{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES,
                                   hasExtension(device, VK_EXT_PCI_BUS_INFO_EXTENSION_NAME) ? &pci : nullptr};
  VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &ids};
  api().vkGetPhysicalDeviceProperties2(device, &all);
  return {
      .scheme = "vulkan",
      .name = all.properties.deviceName,
      .identity = {std::to_array(ids.deviceUUID),
                   {pci.pciDomain, pci.pciBus, pci.pciDevice, pci.pciFunction},
                   ids.deviceLUIDValid == VK_TRUE ? std::to_array(ids.deviceLUID) : std::array<uint8_t, VK_LUID_SIZE>(),
                   all.properties.vendorID,
                   all.properties.deviceID}};
}

std::shared_ptr<void> createDevice(VkPhysicalDevice physical) {
  std::vector<const char*> extensions{VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME,
                                      VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME};
  std::erase_if(extensions, [&](const char* name) { return !hasExtension(physical, name); });
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{
      VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0, queueFamilyOf(physical), 1, &priority};
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queue,
                                .enabledExtensionCount = static_cast<uint32_t>(extensions.size()),
                                .ppEnabledExtensionNames = extensions.data()};
  VkDevice device = nullptr;
  check(api().vkCreateDevice(physical, &info, nullptr, &device), "vkCreateDevice");
  return {device, [](VkDevice done) { api().vkDestroyDevice(done, nullptr); }};
}

class Transport final : public transport::TransportPlugin {
 public:
  std::string scheme() const override { return "vulkan"; }
  DLDeviceType deviceType() const override { return kDLVulkan; }
  std::optional<NativeHandleType> contextType() const override { return NativeHandleType::VulkanDevice; }
  bool identifies(NativeHandleType type) const override { return type == NativeHandleType::VulkanPhysicalDevice; }

  void declare() const override {
    transport::declareBackendHandlesScheme("BufferVulkan", "vulkan");
    for (const char* host : {"cpu", "shm"}) transport::declareSchemeInterop("BufferVulkan", host, "vulkan", false);
  }

  std::vector<TransportInfo> discover() override {
    const VkApplicationInfo application{
        .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "Ferrule", .apiVersion = VK_API_VERSION_1_1};
    const VkInstanceCreateInfo info{VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, nullptr, 0, &application};
    VkInstance instance = nullptr;
    const VkResult result = api().vkCreateInstance(&info, nullptr, &instance);
    if (result == VK_ERROR_INCOMPATIBLE_DRIVER) throw Error(ErrorCode::kDevice, "no Vulkan driver is installed");
    check(result, "vkCreateInstance");
    for (VkPhysicalDevice device : enumerate<VkPhysicalDevice>(api().vkEnumeratePhysicalDevices, instance)) {
      VkPhysicalDeviceProperties properties{};
      api().vkGetPhysicalDeviceProperties(device, &properties);
      if (properties.apiVersion < VK_API_VERSION_1_1) continue;
      TransportInfo& added = found_.emplace_back(describe(device));
      added.uri = "vulkan://" + std::to_string(devices_.size());
      added.device = {kDLVulkan, static_cast<int32_t>(devices_.size())};
      devices_.push_back(device);
    }
    return found_;
  }

  std::shared_ptr<void> createNativeHandle(const TransportInfo& info, NativeHandleType type) override {
    VkPhysicalDevice physical = devices_[info.device.device_id];
    if (type == NativeHandleType::VulkanPhysicalDevice) return {physical, [](VkPhysicalDevice /*kept*/) {}};
    return type == NativeHandleType::VulkanDevice ? createDevice(physical) : nullptr;
  }

  std::shared_ptr<transport::Device> open(const TransportInfo& info, const std::shared_ptr<void>& context) override {
    return std::make_shared<Device>(info, devices_[info.device.device_id], context);
  }

  /// Each instance has handles of its own for the same devices, so another's is known by its properties.
  std::optional<size_t> identify(void* handle, NativeHandleType /*type*/) override {
    if (handle == nullptr) return std::nullopt;
    if (const auto own = std::ranges::find(devices_, handle); own != devices_.end()) return own - devices_.begin();
    const TransportInfo theirs = describe(static_cast<VkPhysicalDevice>(handle));
    const auto isAlike = [&](const TransportInfo& ours) {
      return ours.identity == theirs.identity && ours.name == theirs.name;
    };
    if (std::ranges::count_if(found_, isAlike) != 1) return std::nullopt;
    return std::ranges::find_if(found_, isAlike) - found_.begin();
  }

 private:
  std::vector<VkPhysicalDevice> devices_;
  std::vector<TransportInfo> found_;
};

}  // namespace
}  // namespace ferrule::vulkan

ferrule::transport::TransportPlugin* ferruleTransportPlugin() {
  return new ferrule::vulkan::Transport;
}
