#include "cuda_sharing.hpp"

#include <unistd.h>
#include <ferrule/device.hpp>

#include <map>
#include <mutex>

namespace ferrule::cuda {
namespace {

/// The driver refuses to pin a byte twice and counts no users, so the ranges that Ferrule has pinned are shared here.
struct PinnedRanges {
  struct Range {
    std::byte* end;
    std::weak_ptr<void> pin;
  };

  std::recursive_mutex mutex;
  std::map<std::byte*, Range> byStart;
};

PinnedRanges& pinnedRanges() {
  static auto& ranges = *new PinnedRanges;
  return ranges;
}

bool isPinned(std::byte* address) {
  CUdeviceptr unused = 0;
  return api().cuMemHostGetDevicePointer(&unused, address, 0) == CUDA_SUCCESS;
}

/// Null for memory that its owner has pinned.
std::shared_ptr<void> pin(CUcontext context, const std::shared_ptr<transport::Memory>& memory,
                          transport::Device& device) {
  auto* start = static_cast<std::byte*>(memory->host);
  std::byte* end = start + memory->size;
  auto& [mutex, byStart] = pinnedRanges();
  const std::scoped_lock lock(mutex);
  if (const auto after = byStart.lower_bound(end); after != byStart.begin() && std::prev(after)->second.end > start) {
    const auto& [first, range] = *std::prev(after);
    if (auto covering = first <= start && range.end >= end ? range.pin.lock() : nullptr) return covering;
    throw Error(ErrorCode::kDevice, "part of that memory is pinned for another tensor");
  }
  if (isPinned(start) && isPinned(end - 1)) return nullptr;

  check(api().cuMemHostRegister(start, memory->size, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP),
        "pinning it");
  // Another tensor may keep the pin, so the pin keeps the memory and the context.
  std::shared_ptr<void> pinned(
      start, [context, memory = memory, open = device.shared_from_this()](std::byte* first) mutable {
        const auto keptMemory = std::move(memory);  // The table's weak pointer would keep these past the pin.
        const auto keptDevice = std::move(open);
        const ContextScope scope(context);
        const std::scoped_lock unpinning(pinnedRanges().mutex);
        api().cuMemHostUnregister(first);
        pinnedRanges().byStart.erase(first);
      });
  byStart[start] = {end, pinned};
  return pinned;
}

}  // namespace

Mapped mapHostMemory(CUcontext context, const std::shared_ptr<transport::Memory>& memory, transport::Device& device) {
  const ContextScope scope(context);
  Mapped mapped{0, pin(context, memory, device)};
  check(api().cuMemHostGetDevicePointer(&mapped.address, memory->host, 0), "cuMemHostGetDevicePointer");
  return mapped;
}

Mapped mapExternalMemory(CUcontext context, const transport::Memory& memory) {
  if (!memory.exportMemory) throw Error(ErrorCode::kDevice, "that memory was not allocated for export");
  const ContextScope scope(context);
  const transport::ExportedMemory exported = memory.exportMemory();
  CUDA_EXTERNAL_MEMORY_HANDLE_DESC handle{.type = CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD, .size = exported.size};
  handle.handle.fd = exported.descriptor;
  CUexternalMemory external = nullptr;
  const CUresult result = api().cuImportExternalMemory(&external, &handle);
  if (result != CUDA_SUCCESS) close(exported.descriptor);  // The driver takes it only where it succeeds.
  check(result, "cuImportExternalMemory");

  // An array's elements are destroyed from the last, and the mapping must go first.
  const auto owners = std::make_shared<std::array<std::shared_ptr<void>, 2>>();
  (*owners)[0] = ownInContext(context, external, api().cuDestroyExternalMemory);
  const CUDA_EXTERNAL_MEMORY_BUFFER_DESC whole{.offset = 0, .size = exported.size};
  CUdeviceptr address = 0;
  check(api().cuExternalMemoryGetMappedBuffer(&address, external, &whole), "cuExternalMemoryGetMappedBuffer");
  (*owners)[1] = ownInContext(context, address, api().cuMemFree);
  return {address, owners};
}

}  // namespace ferrule::cuda
