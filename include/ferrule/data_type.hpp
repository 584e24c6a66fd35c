/// Element types. Header-only, so that plugins can use it.
#pragma once

#include <ferrule/abi.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace ferrule {

enum class DataType : int32_t {
  kNone = 0,
  kFloat32 = FERRULE_FLOAT32,
  kUInt8 = FERRULE_UINT8,
  kInt8 = FERRULE_INT8,
  kUInt16 = FERRULE_UINT16,
  kInt16 = FERRULE_INT16,
  kInt32 = FERRULE_INT32,
  kInt64 = FERRULE_INT64,
  kBool = FERRULE_BOOL,
  kFloat16 = FERRULE_FLOAT16,
  kFloat64 = FERRULE_FLOAT64,
  kUInt32 = FERRULE_UINT32,
  kUInt64 = FERRULE_UINT64,
  kBFloat16 = FERRULE_BFLOAT16,
};

namespace detail {

struct TypeRow {
  std::string_view name = "none";
  DLDataType dlpack{};
};

/// Indexed by DataType.
inline constexpr std::array<TypeRow, FERRULE_BFLOAT16 + 1> kTypeRows{{
    {},
    {"float32", {kDLFloat, 32, 1}},
    {"uint8", {kDLUInt, 8, 1}},
    {"int8", {kDLInt, 8, 1}},
    {"uint16", {kDLUInt, 16, 1}},
    {"int16", {kDLInt, 16, 1}},
    {"int32", {kDLInt, 32, 1}},
    {"int64", {kDLInt, 64, 1}},
    {},
    {"bool", {kDLBool, 8, 1}},
    {"float16", {kDLFloat, 16, 1}},
    {"float64", {kDLFloat, 64, 1}},
    {"uint32", {kDLUInt, 32, 1}},
    {"uint64", {kDLUInt, 64, 1}},
    {},
    {},
    {"bfloat16", {kDLBfloat, 16, 1}},
}};

constexpr const TypeRow& rowOf(DataType type) {
  const auto index = static_cast<size_t>(type);
  return kTypeRows[index < kTypeRows.size() ? index : 0];
}

}  // namespace detail

constexpr std::string_view nameOf(DataType type) {
  return detail::rowOf(type).name;
}

constexpr DLDataType toDLPack(DataType type) {
  return detail::rowOf(type).dlpack;
}

/// An element's bytes; 0 for what is no DataType.
constexpr size_t sizeOf(DataType type) {
  return toDLPack(type).bits / 8;
}

/// kNone where Ferrule has no such type.
constexpr DataType fromOnnx(int32_t code) {
  const auto type = static_cast<DataType>(code);
  return sizeOf(type) != 0 ? type : DataType::kNone;
}

/// kNone where Ferrule has no such type.
constexpr DataType fromDLPack(DLDataType type) {
  for (size_t i = 1; i < detail::kTypeRows.size(); ++i) {
    const DLDataType row = detail::kTypeRows[i].dlpack;
    if (row.code == type.code && row.bits == type.bits && type.lanes == 1) return fromOnnx(static_cast<int32_t>(i));
  }
  return DataType::kNone;
}

constexpr bool isFloat(DataType type) {
  return toDLPack(type).code == kDLFloat || toDLPack(type).code == kDLBfloat;
}

template <class T>
  requires std::is_arithmetic_v<T>
inline constexpr DataType kTypeOf = fromDLPack({std::is_same_v<T, bool>       ? kDLBool
                                                : std::is_floating_point_v<T> ? kDLFloat
                                                : std::is_signed_v<T>         ? kDLInt
                                                                              : kDLUInt,
                                                sizeof(T) * 8, 1});

}  // namespace ferrule
