#include "messages.hpp"

#include <onnx/onnx_pb.h>
// onnx_pb.h comes first.
#include <onnx/onnx-data.pb.h>
#include <ferrule/data_type.hpp>

#include <algorithm>
#include <cstring>
#include <span>
#include <vector>

#include "ort_api.hpp"

namespace ferrule::ort {
namespace {

using onnx::TensorProto;

/// The bytes of `count` elements. Those of less than a byte are packed, in ONNX Runtime as in a message.
size_t bytesOf(int32_t type, size_t count) {
  size_t bits = 8 * sizeOf(fromOnnx(type));
  if (type == TensorProto::COMPLEX64 || type == TensorProto::COMPLEX128)
    bits = type == TensorProto::COMPLEX64 ? 64 : 128;
  if ((type >= TensorProto::FLOAT8E4M3FN && type <= TensorProto::FLOAT8E5M2FNUZ) || type == TensorProto::FLOAT8E8M0)
    bits = 8;
  if (type == TensorProto::UINT4 || type == TensorProto::INT4 || type == TensorProto::FLOAT4E2M1) bits = 4;
  if (type == TensorProto::UINT2 || type == TensorProto::INT2) bits = 2;
  if (bits == 0) throw std::runtime_error("a tensor has the unknown element type " + std::to_string(type));
  return (count * bits + 7) / 8;
}

class Converter {
 public:
  explicit Converter(const Runtime& runtime) : runtime_(runtime), api_(*runtime.api) {
    check(api_, api_.GetAllocatorWithDefaultOptions(&allocator_));
  }

  Owned<OrtValue> read(const onnx::OptionalProto& proto, const OrtTypeInfo& type) const {
    if (proto.has_tensor_value()) return read(proto.tensor_value());
    if (proto.has_map_value()) return read(proto.map_value());
    if (!proto.has_sequence_value()) return {nullptr, api_.ReleaseValue};
    std::vector<Owned<OrtValue>> items;
    for (const TensorProto& item : proto.sequence_value().tensor_values()) items.push_back(read(item));
    for (const onnx::MapProto& item : proto.sequence_value().map_values()) items.push_back(read(item));
    return items.empty() ? emptySequence(elementTypeOf(type)) : join(items, ONNX_TYPE_SEQUENCE);
  }

  void write(const OrtValue& value, onnx::OptionalProto& proto) const {
    int isPresent = 0;
    check(api_, api_.HasValue(&value, &isPresent));
    if (isPresent == 0) return;
    const ONNXType kind = kindOf(value);
    proto.set_elem_type(kind == ONNX_TYPE_MAP ? proto.MAP : kind == ONNX_TYPE_SEQUENCE ? proto.SEQUENCE : proto.TENSOR);
    if (kind == ONNX_TYPE_MAP) return write(value, *proto.mutable_map_value());
    if (kind != ONNX_TYPE_SEQUENCE) return write(value, *proto.mutable_tensor_value());
    onnx::SequenceProto& sequence = *proto.mutable_sequence_value();
    size_t count = 0;
    check(api_, api_.GetValueCount(&value, &count));
    for (size_t i = 0; i < count; ++i) {
      const auto item = itemOf(value, i);
      kindOf(*item) == ONNX_TYPE_MAP ? write(*item, *sequence.add_map_values())
                                     : write(*item, *sequence.add_tensor_values());
    }
    sequence.set_elem_type(sequence.map_values().empty() ? sequence.TENSOR : sequence.MAP);
  }

 private:
  ONNXType kindOf(const OrtValue& value) const {
    ONNXType kind{};
    check(api_, api_.GetValueType(&value, &kind));
    return kind;
  }

  Owned<OrtValue> itemOf(const OrtValue& value, size_t index) const {
    return create(api_, api_.ReleaseValue, api_.GetValue, &value, static_cast<int>(index), allocator_);
  }

  Owned<OrtValue> join(const std::vector<Owned<OrtValue>>& items, ONNXType kind) const {
    std::vector<const OrtValue*> pointers(items.size());
    std::ranges::transform(items, pointers.begin(), [](const auto& item) { return item.get(); });
    return create(api_, api_.ReleaseValue, api_.CreateValue, pointers.data(), pointers.size(), kind);
  }

  Owned<OrtValue> read(const TensorProto& proto) const {
    const bool isText = proto.data_type() == TensorProto::STRING;
    size_t count = 1;
    bool fits = true;
    for (const int64_t dim : proto.dims()) fits &= dim >= 0 && !__builtin_mul_overflow(count, dim, &count);
    if (!fits || count > UINT64_MAX / 128 ||
        (isText ? std::cmp_not_equal(count, proto.string_data_size())
                : bytesOf(proto.data_type(), count) != proto.raw_data().size()))
      throw std::runtime_error("a tensor's raw_data or string_data does not have the size of its shape");
    auto value =
        create(api_, api_.ReleaseValue, api_.CreateTensorAsOrtValue, allocator_, proto.dims().data(),
               static_cast<size_t>(proto.dims_size()), static_cast<ONNXTensorElementDataType>(proto.data_type()));
    for (int i = 0; isText && i < proto.string_data_size(); ++i) {
      char* text = nullptr;
      check(api_, api_.GetResizedStringTensorElementBuffer(value.get(), i, proto.string_data(i).size(), &text));
      std::ranges::copy(proto.string_data(i), text);
    }
    void* data = nullptr;
    if (!isText) check(api_, api_.GetTensorMutableData(value.get(), &data));
    if (!isText) std::ranges::copy(proto.raw_data(), static_cast<char*>(data));
    return value;
  }

  void write(const OrtValue& value, TensorProto& proto) const {
    FerruleResult tensor{};
    describe(api_, value, tensor);
    proto.set_data_type(tensor.type);
    size_t count = 1;
    for (const int64_t dim : std::span(tensor.shape, tensor.rank)) {
      proto.add_dims(dim);
      count *= dim;
    }
    if (tensor.type != TensorProto::STRING) return proto.set_raw_data(tensor.data, bytesOf(tensor.type, count));
    for (size_t i = 0, length = 0; i < count; ++i) {
      check(api_, api_.GetStringTensorElementLength(&value, i, &length));
      std::string& text = *proto.add_string_data() = std::string(length, '\0');
      check(api_, api_.GetStringTensorElement(&value, length, i, text.data()));
    }
  }

  /// ONNX Runtime has a map as a vector of keys and one of values.
  Owned<OrtValue> read(const onnx::MapProto& proto) const {
    TensorProto keys;
    keys.set_data_type(proto.string_keys().empty() ? TensorProto::INT64 : TensorProto::STRING);
    keys.add_dims(proto.keys_size() + proto.string_keys_size());
    keys.set_raw_data(proto.keys().data(), proto.keys_size() * sizeof(int64_t));
    *keys.mutable_string_data() = proto.string_keys();
    TensorProto values;
    values.add_dims(keys.dims(0));
    for (const TensorProto& one : proto.values().tensor_values()) {
      values.set_data_type(one.data_type());
      values.mutable_raw_data()->append(one.raw_data());
      values.mutable_string_data()->MergeFrom(one.string_data());
    }
    std::vector<Owned<OrtValue>> both;
    for (const TensorProto* vector : {&keys, &values}) both.push_back(read(*vector));
    return join(both, ONNX_TYPE_MAP);
  }

  void write(const OrtValue& value, onnx::MapProto& proto) const {
    TensorProto keys;
    TensorProto values;
    write(*itemOf(value, 0), keys);
    write(*itemOf(value, 1), values);
    proto.set_key_type(keys.data_type());
    proto.mutable_string_keys()->Swap(keys.mutable_string_data());
    proto.mutable_keys()->resize(static_cast<int>(keys.raw_data().size() / sizeof(int64_t)), 0);
    std::ranges::copy(keys.raw_data(), reinterpret_cast<char*>(proto.mutable_keys()->mutable_data()));
    proto.mutable_values()->set_elem_type(onnx::SequenceProto::TENSOR);
    for (int i = 0; i < values.dims(0); ++i) {
      TensorProto& one = *proto.mutable_values()->add_tensor_values();
      one.set_data_type(values.data_type());
      const size_t bytes = values.raw_data().size() / values.dims(0);
      bytes > 0 ? one.set_raw_data(values.raw_data().substr(i * bytes, bytes))
                : one.add_string_data(values.string_data(i));
    }
  }

  ONNXTensorElementDataType elementTypeOf(const OrtTypeInfo& type) const {
    const OrtOptionalTypeInfo* optional = nullptr;
    const OrtSequenceTypeInfo* sequence = nullptr;
    const OrtTensorTypeAndShapeInfo* tensor = nullptr;
    check(api_, api_.CastTypeInfoToOptionalTypeInfo(&type, &optional));
    check(api_, api_.CastTypeInfoToSequenceTypeInfo(&type, &sequence));
    check(api_, api_.CastTypeInfoToTensorInfo(&type, &tensor));
    if (optional != nullptr)
      return elementTypeOf(*create(api_, api_.ReleaseTypeInfo, api_.GetOptionalContainedTypeInfo, optional));
    if (sequence != nullptr)
      return elementTypeOf(*create(api_, api_.ReleaseTypeInfo, api_.GetSequenceElementType, sequence));
    if (tensor == nullptr) throw std::runtime_error("only a sequence of tensors can be empty");
    ONNXTensorElementDataType element{};
    check(api_, api_.GetTensorElementType(tensor, &element));
    return element;
  }

  /// The C API cannot make one, but a model can.
  Owned<OrtValue> emptySequence(int32_t type) const {
    const char* name = "empty";
    onnx::ModelProto model;
    model.set_ir_version(onnx::IR_VERSION_2019_9_19);
    model.add_opset_import()->set_version(11);
    model.mutable_graph()->add_output()->set_name(name);
    onnx::NodeProto& node = *model.mutable_graph()->add_node();
    node.set_op_type("SequenceEmpty");
    node.add_output(name);
    onnx::AttributeProto& attribute = *node.add_attribute();
    attribute.set_name("dtype");
    attribute.set_type(onnx::AttributeProto::INT);
    attribute.set_i(type);
    const std::string bytes = model.SerializeAsString();
    const auto options = create(api_, api_.ReleaseSessionOptions, api_.CreateSessionOptions);
    check(api_, api_.SetIntraOpNumThreads(options.get(), 1));
    const auto session = create(api_, api_.ReleaseSession, api_.CreateSessionFromArray, runtime_.env, bytes.data(),
                                bytes.size(), options.get());
    return create(api_, api_.ReleaseValue, api_.Run, session.get(), runtime_.quietRun, nullptr, nullptr, 0, &name, 1);
  }

  const Runtime& runtime_;
  const OrtApi& api_;
  OrtAllocator* allocator_ = nullptr;
};

constexpr MessageCodec kCodec{[](const Runtime& runtime, const OrtTypeInfo& type, std::string_view message) {
                                onnx::OptionalProto proto;
                                if (!proto.ParseFromString(message)) throw std::runtime_error("it is no OptionalProto");
                                return Converter(runtime).read(proto, type).release();
                              },
                              [](const Runtime& runtime, const OrtValue* value) {
                                onnx::OptionalProto proto;
                                if (value != nullptr) Converter(runtime).write(*value, proto);
                                std::string message;
                                if (!proto.SerializeToString(&message))
                                  throw std::runtime_error("a result is past protobuf's limit of 2 GiB");
                                return message;
                              }};

}  // namespace
}  // namespace ferrule::ort

const ferrule::ort::MessageCodec* ferruleMessageCodec() {
  return &ferrule::ort::kCodec;
}
