#include <ferrule/transport.hpp>

#include <algorithm>

#include "opencl_device.hpp"

namespace ferrule::opencl {
namespace {

using transport::NativeHandleType;
using transport::TransportInfo;

/// The queries are of extensions. One that a driver lacks fails, and leaves its identifier absent.
transport::DeviceIdentity identityOf(cl_device_id id) {
  transport::DeviceIdentity identity;
  const auto read = [&](cl_device_info what, auto& value) {
    api().clGetDeviceInfo(id, what, sizeof value, &value, nullptr);
  };
  read(CL_DEVICE_UUID_KHR, identity.uuid);
  read(CL_DEVICE_PCI_BUS_INFO_KHR, identity.pciAddress);
  read(CL_DEVICE_VENDOR_ID, identity.vendorId);
  cl_bool hasLuid = CL_FALSE;
  read(CL_DEVICE_LUID_VALID_KHR, hasLuid);
  if (hasLuid == CL_TRUE) read(CL_DEVICE_LUID_KHR, identity.luid);
  return identity;
}

/// Calls `clGetPlatformIDs` or `clGetDeviceIDs`, which both fail where there are none.
template <class Id, class Query, class... Args>
std::vector<Id> listIds(Query query, Args... args) {
  cl_uint count = 0;
  std::vector<Id> ids(query(args..., 0, nullptr, &count) == CL_SUCCESS ? count : 0);
  if (!ids.empty()) check(query(args..., count, ids.data(), nullptr), "listing devices");
  return ids;
}

class Transport final : public transport::TransportPlugin {
 public:
  std::string scheme() const override { return "opencl"; }
  DLDeviceType deviceType() const override { return kDLOpenCL; }

  std::optional<NativeHandleType> contextType() const override { return NativeHandleType::OpenCLContext; }

  void declare() const override {
    transport::declareBackendHandlesScheme("BufferOpenCL", "opencl");
    for (const char* host : {"cpu", "shm"}) transport::declareSchemeInterop("BufferOpenCL", host, "opencl", false);
  }

  std::vector<TransportInfo> discover() override {
    std::vector<TransportInfo> found;
    const auto platforms = listIds<cl_platform_id>(api().clGetPlatformIDs);
    for (size_t p = 0; p < platforms.size(); ++p) {
      const auto devices = listIds<cl_device_id>(api().clGetDeviceIDs, platforms[p], CL_DEVICE_TYPE_ALL);
      for (size_t d = 0; d < devices.size(); ++d) {
        found.push_back(describe(devices[d], "opencl://" + std::to_string(p) + "-" + std::to_string(d)));
        ids_.push_back(devices[d]);
      }
    }
    if (found.empty()) throw Error(ErrorCode::kDevice, "no OpenCL driver offers a device");
    return found;
  }

  std::shared_ptr<void> createNativeHandle(const TransportInfo& info, NativeHandleType type) override {
    cl_device_id id = ids_[info.device.device_id];
    if (type == NativeHandleType::OpenCLDevice) return {id, [](cl_device_id /*kept*/) {}};
    if (type != NativeHandleType::OpenCLContext) return nullptr;
    const auto platform = queryValue<cl_context_properties>(api().clGetDeviceInfo, id, CL_DEVICE_PLATFORM);
    const std::array<cl_context_properties, 3> properties{CL_CONTEXT_PLATFORM, platform, 0};
    return create("clCreateContext", api().clReleaseContext, api().clCreateContext, properties.data(), 1, &id, nullptr,
                  nullptr);
  }

  std::shared_ptr<transport::Device> open(const TransportInfo& info, const std::shared_ptr<void>& context) override {
    return std::make_shared<Device>(info, ids_[info.device.device_id], context);
  }

  bool identifies(NativeHandleType type) const override {
    return type == NativeHandleType::OpenCLDevice || type == NativeHandleType::OpenCLContext;
  }

  std::optional<size_t> identify(void* handle, NativeHandleType type) override {
    if (handle != nullptr && type == NativeHandleType::OpenCLContext) {
      handle = queryValue<cl_device_id>(api().clGetContextInfo, static_cast<cl_context>(handle), CL_CONTEXT_DEVICES);
    }
    const auto found = std::ranges::find(ids_, handle);
    return found != ids_.end() ? std::optional<size_t>(found - ids_.begin()) : std::nullopt;
  }

  bool accepts(const FerruleModule& module, const std::string& /*architecture*/) const override {
    return module.source != nullptr;
  }

 private:
  TransportInfo describe(cl_device_id id, const std::string& uri) const {
    const auto query = api().clGetDeviceInfo;
    const std::string name = queryText(query, id, CL_DEVICE_NAME);
    transport::LaunchLimits limits{{INT32_MAX, INT32_MAX, INT32_MAX},
                                   {1, 1, 1},
                                   static_cast<int64_t>(queryValue<size_t>(query, id, CL_DEVICE_MAX_WORK_GROUP_SIZE)),
                                   static_cast<int64_t>(queryValue<cl_ulong>(query, id, CL_DEVICE_LOCAL_MEM_SIZE))};
    const auto extents = queryList<size_t>(query, id, CL_DEVICE_MAX_WORK_ITEM_SIZES);
    std::copy_n(extents.begin(), std::min<size_t>(extents.size(), 3), limits.block.begin());
    const std::string architecture = name + ", driver " + queryText(query, id, CL_DRIVER_VERSION);
    return {uri,
            "opencl",
            name,
            architecture,
            {kDLOpenCL, static_cast<int32_t>(ids_.size())},
            limits,
            identityOf(id),
            queryValue<cl_bool>(query, id, CL_DEVICE_HOST_UNIFIED_MEMORY) == CL_TRUE};
  }

  std::vector<cl_device_id> ids_;
};

}  // namespace
}  // namespace ferrule::opencl

ferrule::transport::TransportPlugin* ferruleTransportPlugin() {
  return new ferrule::opencl::Transport;
}
