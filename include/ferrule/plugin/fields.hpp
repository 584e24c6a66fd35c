/// Ties an operator's members to its fields, which are the attributes of its ONNX node.
#pragma once

#include <ferrule/abi.h>

#include <cstdint>
#include <string>
#include <type_traits>
#include <vector>

namespace ferrule::plugin {

/// An operator's `fields` function names each member to one of these. A member is an `int64_t`, a `float`, a
/// `std::string`, or a `std::vector` of either number; its initial value is the default.
class FieldList {
 public:
  /// With `values`, the members are set from them. Without, the members are described.
  explicit FieldList(const FerruleField* values = nullptr) : values_(values) {}

  template <class T>
  void operator()(const char* name, T& member) {
    bind(name, member, false);
  }

  template <class T>
  void required(const char* name, T& member) {
    bind(name, member, true);
  }

  /// Points into the members.
  const std::vector<FerruleField>& described() const { return described_; }

 private:
  static int32_t typeOf(const int64_t& /*member*/) { return FERRULE_FIELD_INT; }
  static int32_t typeOf(const float& /*member*/) { return FERRULE_FIELD_FLOAT; }
  static int32_t typeOf(const std::string& /*member*/) { return FERRULE_FIELD_STRING; }
  static int32_t typeOf(const std::vector<int64_t>& /*member*/) { return FERRULE_FIELD_INTS; }
  static int32_t typeOf(const std::vector<float>& /*member*/) { return FERRULE_FIELD_FLOATS; }

  template <class T>
  void bind(const char* name, T& member, bool isRequired) {
    const FerruleField* value = values_ != nullptr ? values_ + described_.size() : nullptr;
    if constexpr (std::is_arithmetic_v<T>) {
      static_assert(std::is_same_v<T, int64_t> || std::is_same_v<T, float>, "a number's type is int64_t or float");
      if (value != nullptr) member = *static_cast<const T*>(value->data);
      described_.push_back({name, typeOf(member), isRequired, &member, 1});
    } else {
      if (value != nullptr) {
        const auto* first = static_cast<const T::value_type*>(value->data);
        member.assign(first, first + value->count);
      }
      described_.push_back({name, typeOf(member), isRequired, member.data(), member.size()});
    }
  }

  const FerruleField* values_;
  std::vector<FerruleField> described_;
};

}  // namespace ferrule::plugin
