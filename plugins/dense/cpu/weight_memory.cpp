#include "cpu/weight_memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <new>

namespace ferrule::dense {
namespace {

constexpr size_t kLine = 64;
constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kLeastChunk = size_t{64} << 20;
/// A model with no larger weights should not cost a huge page.
constexpr size_t kLeastShared = size_t{32} << 10;

/// Addresses that are handed out once each, and take no memory until they are written.
class Chunk {
 public:
  explicit Chunk(size_t least)
      : size_(std::max(least, kLeastChunk) + kHugePage),
        start_(mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
        next_(start_),
        left_(size_) {
    if (start_ == MAP_FAILED) throw std::bad_alloc();
    madvise(start_, size_, MADV_HUGEPAGE);
    std::align(kHugePage, least, next_, left_);
  }

  ~Chunk() { munmap(start_, size_); }
  Chunk(const Chunk&) = delete;
  Chunk& operator=(const Chunk&) = delete;

  /// Null if there is no room.
  float* take(size_t bytes) {
    void* first = std::align(kLine, bytes, next_, left_);
    if (first == nullptr) return nullptr;
    next_ = static_cast<std::byte*>(next_) + bytes;
    left_ -= bytes;
    return static_cast<float*>(first);
  }

 private:
  size_t size_;
  void* start_;
  void* next_;
  size_t left_;
};

void discardPagesWithin(void* first, size_t bytes) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  if (std::align(page, page, first, bytes) != nullptr) madvise(first, bytes / page * page, MADV_DONTNEED);
}

}  // namespace

std::shared_ptr<float> allocateZeros(size_t count) {
  const size_t bytes = count * sizeof(float);
  if (bytes < kLeastShared) {
    constexpr std::align_val_t kAlignment{kLine};
    return {new (kAlignment) float[count](), [](float* floats) { ::operator delete[](floats, kAlignment); }};
  }
  thread_local std::weak_ptr<Chunk> current;
  std::shared_ptr<Chunk> chunk = current.lock();
  float* first = chunk ? chunk->take(bytes) : nullptr;
  if (first == nullptr) {
    current = chunk = std::make_shared<Chunk>(bytes);
    first = chunk->take(bytes);
  }
  return {first, [chunk, bytes](float* floats) { discardPagesWithin(floats, bytes); }};
}

}  // namespace ferrule::dense
