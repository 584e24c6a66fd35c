#include "opencl_device.hpp"

#include <algorithm>
#include <bit>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "opencl_kernel.hpp"
#include "opencl_stream.hpp"

namespace ferrule::opencl {
namespace {

constexpr size_t kPage = 4096;
constexpr size_t kCacheLine = 64;

std::unique_ptr<std::byte, void (*)(void*)> allocatePages(size_t bytes) {
  void* pages = std::aligned_alloc(kPage, (bytes + kPage - 1) / kPage * kPage);
  if (pages == nullptr) throw std::bad_alloc();
  return {static_cast<std::byte*>(pages), std::free};
}

}  // namespace

Device::Device(const transport::TransportInfo& info, cl_device_id id, std::shared_ptr<void> context)
    : transport::Device(info),
      id_(id),
      context_(std::move(context)),
      sliceAlignment_(queryValue<cl_uint>(api().clGetDeviceInfo, id, CL_DEVICE_MEM_BASE_ADDR_ALIGN) / CHAR_BIT) {
  const auto members = queryList<cl_device_id>(api().clGetContextInfo, this->context(), CL_CONTEXT_DEVICES);
  if (std::ranges::count(members, id) == 0)
    throw Error(ErrorCode::kInvalidArgument, "the context is not one of " + info.uri);
}

Owned<cl_mem> Device::createBuffer(size_t bytes, void* host) const {
  const std::string what = "allocating " + std::to_string(bytes) + " bytes";
  return create(what.c_str(), api().clReleaseMemObject, api().clCreateBuffer, context(),
                CL_MEM_READ_WRITE | (host != nullptr ? CL_MEM_USE_HOST_PTR : 0), bytes, host);
}

/// CL_MEM_USE_HOST_PTR lets a driver keep a copy, which some do for memory that is not aligned as they like. No query
/// tells, so each kind of range is tried once: the device must see the host's writes, and the host the device's.
bool Device::usesInPlace(uintptr_t address, size_t bytes) {
  if (!info().hasUnifiedMemory) return false;
  const size_t alignment = size_t{1} << std::countr_zero(address | kPage);
  const bool isWholeLines = bytes % kCacheLine == 0;
  const std::scoped_lock lock(probeMutex_);
  const auto [verdict, isNew] = probed_.try_emplace({alignment, isWholeLines}, false);
  if (!isNew) return verdict->second;

  const auto pages = allocatePages(3 * kPage);
  std::byte* host = pages.get() + alignment;
  std::memset(pages.get(), 0, 3 * kPage);
  const Owned<cl_mem> buffer = createBuffer(kPage + (isWholeLines ? 0 : 1), host);
  const auto stream = createStream(nullptr);
  for (const std::byte mark : {std::byte{1}, std::byte{2}}) {
    host[0] = mark;
    stream->copy({buffer.get(), kCacheLine, false}, {buffer.get(), 0, false}, 1);
    stream->synchronize();
    if (host[kCacheLine] != mark) return false;
  }
  return verdict->second = true;
}

Device::MemoryPointer Device::allocate(size_t bytes) {
  const size_t padded = std::max((bytes + kCacheLine - 1) / kCacheLine * kCacheLine, kCacheLine);
  auto pages = usesInPlace(0, padded) ? allocatePages(padded) : decltype(allocatePages(0))(nullptr, std::free);
  Owned<cl_mem> buffer = createBuffer(padded, pages.get());
  void* host = pages.get();
  if (pages) {
    check(api().clSetMemObjectDestructorCallback(
              buffer.get(), [](cl_mem /*gone*/, void* held) { std::free(held); }, host),
          "clSetMemObjectDestructorCallback");
    std::ignore = pages.release();
  }
  cl_mem handle = buffer.get();
  auto memory = describe(handle, bytes, std::move(buffer));
  memory->host = host;
  memory->sliceAlignment = sliceAlignment_;
  memory->slice = [handle](size_t offset, size_t size) -> std::shared_ptr<void> {
    const cl_buffer_region region{offset, size};
    return create("clCreateSubBuffer", api().clReleaseMemObject, api().clCreateSubBuffer, handle, cl_mem_flags{0},
                  cl_buffer_create_type{CL_BUFFER_CREATE_TYPE_REGION}, &region);
  };
  memory->releaseIsOrdered = true;
  return memory;
}

Device::MemoryPointer Device::share(const MemoryPointer& from, std::string& whyNot) {
  if (!usesInPlace(reinterpret_cast<uintptr_t>(from->host), from->size)) {
    whyNot =
        info().hasUnifiedMemory ? "its driver would copy memory of that alignment" : "the device has memory of its own";
    return nullptr;
  }
  Owned<cl_mem> buffer = createBuffer(from->size, from->host);
  cl_mem handle = buffer.get();
  return describe(handle, from->size, std::move(buffer), from);
}

std::unique_ptr<transport::Stream> Device::createStream(void* native) {
  auto queue = native != nullptr ? retain(static_cast<cl_command_queue>(native))
                                 : create("clCreateCommandQueue", api().clReleaseCommandQueue,
                                          api().clCreateCommandQueue, context(), id_, 0);
  return std::make_unique<Stream>(*this, std::move(queue));
}

Owned<cl_command_queue> Device::retain(cl_command_queue queue) const {
  // CUDA's names for its default streams are small numbers, which the loader would read as addresses.
  if (reinterpret_cast<uintptr_t>(queue) < 4096)
    throw Error(ErrorCode::kInvalidArgument, "OpenCL has no default stream");
  const auto query = api().clGetCommandQueueInfo;
  const auto properties = queryValue<cl_command_queue_properties>(query, queue, CL_QUEUE_PROPERTIES);
  if (queryValue<cl_context>(query, queue, CL_QUEUE_CONTEXT) != context() ||
      (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0) {
    throw Error(ErrorCode::kInvalidArgument, "a stream must be an in-order queue in the context of " + info().uri);
  }
  check(api().clRetainCommandQueue(queue), "clRetainCommandQueue");
  return {queue, api().clReleaseCommandQueue};
}

transport::KernelCode Device::compile(const transport::KernelCode& code) {
  const std::string binary = static_cast<const Module&>(*module(code)).binary();
  return {code.name, code.source,         {},
          binary,    info().architecture, queryText(api().clGetDeviceInfo, id_, CL_DRIVER_VERSION)};
}

std::unique_ptr<transport::Module> Device::load(const transport::KernelCode& code) {
  return std::make_unique<Module>(code, context(), id_, info());
}

}  // namespace ferrule::opencl
