#include <ferrule/transport.hpp>

#include <algorithm>

#include "opencl_api.hpp"
#include "opencl_kernel.hpp"

namespace ferrule::opencl {
namespace {

using transport::Address;
using transport::KernelCode;
using transport::TransportInfo;

class Stream final : public transport::Stream {
 public:
  Stream(Owned<cl_command_queue> queue, const std::string& uri)
      : queue_(std::move(queue)), submission_(transport::nativeSubmissionMutex(uri)) {}

  void copy(Address to, Address from, size_t bytes) override {
    const auto memory = [](Address address) { return static_cast<cl_mem>(address.data); };
    const auto host = [](Address address) { return static_cast<std::byte*>(address.data) + address.offset; };
    cl_command_queue queue = queue_.get();
    const std::scoped_lock lock(submission_);
    if (to.onHost) {
      check(api().clEnqueueReadBuffer(queue, memory(from), CL_FALSE, from.offset, bytes, host(to), 0, nullptr, nullptr),
            "clEnqueueReadBuffer");
    } else if (from.onHost) {
      check(api().clEnqueueWriteBuffer(queue, memory(to), CL_FALSE, to.offset, bytes, host(from), 0, nullptr, nullptr),
            "clEnqueueWriteBuffer");
    } else {
      check(api().clEnqueueCopyBuffer(queue, memory(from), memory(to), from.offset, to.offset, bytes, 0, nullptr,
                                      nullptr),
            "clEnqueueCopyBuffer");
    }
  }

  void launch(transport::Kernel& kernel, const transport::LaunchGeometry& geometry,
              std::span<const transport::KernelArg> args) override {
    std::array<size_t, 3> local{};
    std::array<size_t, 3> global{};
    for (size_t axis = 0; axis < 3; ++axis) {
      local[axis] = geometry.block[axis];
      global[axis] = local[axis] * geometry.grid[axis];
    }
    cl_kernel bound = static_cast<Kernel&>(kernel).bind(args, geometry.sharedMem);
    const std::scoped_lock lock(submission_);
    check(
        api().clEnqueueNDRangeKernel(queue_.get(), bound, 3, nullptr, global.data(), local.data(), 0, nullptr, nullptr),
        "clEnqueueNDRangeKernel");
  }

  void synchronize() override { check(api().clFinish(queue_.get()), "clFinish"); }
  void* native() const override { return queue_.get(); }

 private:
  Owned<cl_command_queue> queue_;
  std::mutex& submission_;
};

class Device final : public transport::Device {
 public:
  Device(const TransportInfo& info, cl_device_id id) : transport::Device(info), id_(id), context_(createContext(id)) {}

  std::shared_ptr<void> allocate(size_t bytes) override {
    const std::string what = "allocating " + std::to_string(bytes) + " bytes";
    return create(what.c_str(), api().clReleaseMemObject, api().clCreateBuffer, context_.get(), CL_MEM_READ_WRITE,
                  std::max<size_t>(bytes, 1), nullptr);
  }

  std::unique_ptr<transport::Stream> createStream(void* native) override {
    auto queue = native != nullptr ? retain(static_cast<cl_command_queue>(native))
                                   : create("clCreateCommandQueue", api().clReleaseCommandQueue,
                                            api().clCreateCommandQueue, context_.get(), id_, 0);
    return std::make_unique<Stream>(std::move(queue), info().uri);
  }

  bool accepts(const KernelCode& code) const override { return !code.source.empty(); }

  KernelCode compile(const KernelCode& code) override {
    const std::string binary = static_cast<const Module&>(module(code)).binary();
    return {code.name, code.source,         {},
            binary,    info().architecture, queryText(api().clGetDeviceInfo, id_, CL_DRIVER_VERSION)};
  }

 private:
  static Owned<cl_context> createContext(cl_device_id id) {
    const auto platform = queryValue<cl_context_properties>(api().clGetDeviceInfo, id, CL_DEVICE_PLATFORM);
    const std::array<cl_context_properties, 3> properties{CL_CONTEXT_PLATFORM, platform, 0};
    return create("clCreateContext", api().clReleaseContext, api().clCreateContext, properties.data(), 1, &id, nullptr,
                  nullptr);
  }

  Owned<cl_command_queue> retain(cl_command_queue queue) const {
    // CUDA's names for its default streams are small numbers, which the loader would read as addresses.
    if (reinterpret_cast<uintptr_t>(queue) < 4096)
      throw Error(ErrorCode::kInvalidArgument, "OpenCL has no default stream");
    const auto query = api().clGetCommandQueueInfo;
    const auto properties = queryValue<cl_command_queue_properties>(query, queue, CL_QUEUE_PROPERTIES);
    if (queryValue<cl_context>(query, queue, CL_QUEUE_CONTEXT) != context_.get() ||
        (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0) {
      throw Error(ErrorCode::kInvalidArgument, "a stream must be an in-order queue in the context of " + info().uri);
    }
    check(api().clRetainCommandQueue(queue), "clRetainCommandQueue");
    return {queue, api().clReleaseCommandQueue};
  }

  std::unique_ptr<transport::Module> load(const KernelCode& code) override {
    return std::make_unique<Module>(code, context_.get(), id_, info());
  }

  cl_device_id id_;
  Owned<cl_context> context_;
};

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

  std::unique_ptr<transport::Device> open(const TransportInfo& info) override {
    return std::make_unique<Device>(info, ids_[info.device.device_id]);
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
    return {uri, "opencl", name, architecture, {kDLOpenCL, static_cast<int32_t>(ids_.size())}, limits};
  }

  std::vector<cl_device_id> ids_;
};

}  // namespace
}  // namespace ferrule::opencl

ferrule::transport::TransportPlugin* ferruleTransportPlugin() {
  return new ferrule::opencl::Transport;
}
