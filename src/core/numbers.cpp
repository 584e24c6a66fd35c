#include "core/numbers.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace ferrule::detail {
namespace {

template <class T>
T loadAs(const void* element) {
  T value;
  std::memcpy(&value, element, sizeof value);
  return value;
}

}  // namespace

double readReal(const void* element, DataType type) {
  switch (type) {
    case DataType::kFloat32:
      return loadAs<float>(element);
    case DataType::kFloat64:
      return loadAs<double>(element);
    case DataType::kFloat16:
      return loadAs<_Float16>(element);
    case DataType::kBFloat16:
      return std::bit_cast<float>(uint32_t{loadAs<uint16_t>(element)} << 16);
    default:
      return static_cast<double>(readInteger(element, type));
  }
}

void writeReal(void* element, DataType type, double value) {
  const auto store = [&](auto converted) { std::memcpy(element, &converted, sizeOf(type)); };
  switch (type) {
    case DataType::kFloat32:
      return store(static_cast<float>(value));
    case DataType::kFloat64:
      return store(value);
    case DataType::kFloat16:
      return store(static_cast<_Float16>(value));
    case DataType::kBFloat16:
      return store(std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16);
    default:
      return store(static_cast<int64_t>(std::clamp(value, -0x1p63, 0x1.FFFFFFFFFFFFFp62)));
  }
}

int64_t readInteger(const void* element, DataType type) {
  static_assert(std::endian::native == std::endian::little);
  uint64_t bits = 0;
  std::memcpy(&bits, element, sizeOf(type));
  if (toDLPack(type).code != kDLInt) return static_cast<int64_t>(std::min<uint64_t>(bits, INT64_MAX));
  const int unused = 64 - toDLPack(type).bits;
  return static_cast<int64_t>(bits << unused) >> unused;
}

}  // namespace ferrule::detail
