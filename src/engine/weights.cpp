#include "engine/weights.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "core/fail.hpp"

namespace ferrule::detail {
namespace {

/// The whole pages within `bytes` then read as zeros.
void discardPages(ByteView bytes) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  void* first = const_cast<std::byte*>(bytes.data());
  size_t size = bytes.size();
  if (std::align(page, page, first, size) != nullptr) madvise(first, size / page * page, MADV_DONTNEED);
}

}  // namespace

Weights::Weights(const EngineFile& file, const format::TargetT& target)
    : file_(file), readersLeft_(file.description().segments.size()) {
  for (const auto& step : target.steps) {
    addReaders(step->node ? step->node->inputs : step->part->inputs);
    if (!step->part) continue;
    addReaders(step->part->weights);
    for (const auto& guest : step->part->guests) {
      addReaders(guest->outputs);
      for (const auto& node : guest->nodes) addReaders(node->inputs);
    }
  }
  for (const format::PortT& output : file.description().outputs) addReaders({output.value});
}

void Weights::addReaders(const std::vector<int32_t>& values) {
  for (const int32_t value : values) {
    const int32_t segment = value < 0 ? -1 : file_.description().values[value].constant;
    if (segment >= 0) ++readersLeft_[segment];
  }
}

void Weights::release(int32_t value, std::shared_ptr<const Instance> reader, size_t input) {
  const int32_t segment = file_.description().values[value].constant;
  if (--readersLeft_[segment] != 0) return;
  released_.push_back({segment, std::move(reader), input});
  isWhole_ = false;
  discardPages(file_.segment(segment));
}

void Weights::restore() {
  if (isWhole_) return;
  for (const auto& [segment, reader, input] : released_)
    reader->restore(input, const_cast<std::byte*>(file_.segment(segment).data()));
  if (!file_.isIntact()) fail(ErrorCode::kPlugin, "an operator did not restore a constant that it had released");
  isWhole_ = true;
}

void Weights::discard() {
  if (staysWhole_ || released_.empty()) return;
  isWhole_ = false;
  for (const Released& each : released_) discardPages(file_.segment(each.segment));
}

void Weights::withFile(const std::function<void(ByteView)>& read, bool keepsWhole) {
  if (released_.empty()) return read(file_.bytes().view());
  const std::scoped_lock lock(mutex_);
  try {
    restore();
    staysWhole_ |= keepsWhole;
    read(file_.bytes().view());
  } catch (...) {
    discard();
    throw;
  }
  discard();
}

}  // namespace ferrule::detail
