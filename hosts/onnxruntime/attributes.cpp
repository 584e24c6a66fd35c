#include "attributes.hpp"

#include <ferrule/tensor.hpp>

#include <vector>

#include "ort_api.hpp"

namespace ferrule::ort {
namespace {

using Ints = std::vector<int64_t>;
using Floats = std::vector<float>;

FieldValue emptyListFor(const FieldSpec& spec) {
  return std::holds_alternative<Floats>(spec.value) ? FieldValue(Floats()) : FieldValue(Ints());
}

/// For a getter that gives the count when it is asked with no memory.
template <class List, class Getter>
std::optional<List> readList(const OrtApi& api, Getter get, const OrtKernelInfo& info, const char* name) {
  size_t count = 0;
  if (!succeeds(api, get(&info, name, nullptr, &count))) return std::nullopt;
  List list(count, {});
  if (count != 0) check(api, get(&info, name, list.data(), &count));
  return list;
}

std::optional<FieldValue> readTensor(const OrtApi& api, const OrtKernelInfo& info, const char* name) {
  OrtAllocator* allocator = nullptr;
  OrtValue* value = nullptr;
  check(api, api.GetAllocatorWithDefaultOptions(&allocator));
  if (!succeeds(api, api.KernelInfoGetAttribute_tensor(&info, name, allocator, &value))) return std::nullopt;
  const Owned<OrtValue> owned(value, api.ReleaseValue);
  const Tensor tensor = tensorOf(api, *value);
  const auto convert = [&]<class List, class T>(List list, const T* data) {
    list.assign(data, data + tensor.count());
    return list;
  };
  if (tensor.type() == DataType::kFloat32) return convert(Floats(), tensor.data<float>());
  if (tensor.type() == DataType::kFloat64) return convert(Floats(), tensor.data<double>());
  if (tensor.type() == DataType::kInt32) return convert(Ints(), tensor.data<int32_t>());
  return convert(Ints(), tensor.data<int64_t>());
}

/// Empty for an attribute of another type.
template <class List>
List readItems(const OrtApi& api, const OrtOpAttr& attribute, OrtOpAttrType type) {
  size_t bytes = 0;
  succeeds(api, api.ReadOpAttr(&attribute, type, nullptr, 0, &bytes));
  List list(bytes / sizeof(typename List::value_type), {});
  return bytes != 0 && succeeds(api, api.ReadOpAttr(&attribute, type, list.data(), bytes, &bytes)) ? list : List();
}

std::string textOf(const Attributes& attributes, const char* name) {
  const FieldValue value = attributes({name, std::string()}).value_or(std::string());
  const auto* text = std::get_if<std::string>(&value);
  return text != nullptr ? *text : toText(value);
}

}  // namespace

Tensor tensorOf(const OrtApi& api, const OrtValue& value) {
  FerruleResult described{};
  describe(api, value, described);
  return {described.data, fromOnnx(described.type), Shape({described.shape, static_cast<size_t>(described.rank)})};
}

Attributes attributesOf(const OrtApi& api, const OrtKernelInfo& info) {
  return [&](const FieldSpec& spec) -> std::optional<FieldValue> {
    const char* name = spec.name.c_str();
    if (int64_t integer = 0; succeeds(api, api.KernelInfoGetAttribute_int64(&info, name, &integer))) return integer;
    if (float real = 0; succeeds(api, api.KernelInfoGetAttribute_float(&info, name, &real))) return real;
    if (const auto text = readList<std::string>(api, api.KernelInfoGetAttribute_string, info, name)) {
      return text->substr(0, text->size() - 1);
    }
    const auto integers = readList<Ints>(api, api.KernelInfoGetAttributeArray_int64, info, name);
    if (integers && !integers->empty()) return integers;
    const auto reals = readList<Floats>(api, api.KernelInfoGetAttributeArray_float, info, name);
    if (reals && !reals->empty()) return reals;
    if (auto tensor = readTensor(api, info, name)) return tensor;
    return integers || reals ? std::optional(emptyListFor(spec)) : std::nullopt;
  };
}

Attributes attributesOf(const OrtApi& api, const OrtShapeInferContext& context) {
  return [&](const FieldSpec& spec) -> std::optional<FieldValue> {
    const OrtOpAttr* attribute = nullptr;
    if (!succeeds(api, api.ShapeInferContext_GetAttribute(&context, spec.name.c_str(), &attribute))) return {};
    if (const auto one = readItems<Ints>(api, *attribute, ORT_OP_ATTR_INT); !one.empty()) return one[0];
    if (const auto one = readItems<Floats>(api, *attribute, ORT_OP_ATTR_FLOAT); !one.empty()) return one[0];
    if (auto list = readItems<Ints>(api, *attribute, ORT_OP_ATTR_INTS); !list.empty()) return list;
    if (auto list = readItems<Floats>(api, *attribute, ORT_OP_ATTR_FLOATS); !list.empty()) return list;
    // Some versions count a NUL at the end.
    auto text = readItems<std::string>(api, *attribute, ORT_OP_ATTR_STRING);
    if (text.ends_with('\0')) text.pop_back();
    if (!text.empty() || std::holds_alternative<std::string>(spec.value)) return text;
    throw std::runtime_error("attribute " + spec.name + " is a tensor or an empty list, and they look alike");
  };
}

Fields fieldsOf(const Creator& creator, const Attributes& attributes) {
  Fields fields;
  for (const FieldSpec& spec : creator.fields) {
    if (auto value = attributes(spec)) fields[spec.name] = std::move(*value);
  }
  return fields;
}

CreatorHandle creatorFor(const PluginRegistry& registry, const CreatorHandle& usual, bool versionsDiffer,
                         const Attributes& attributes) {
  const std::string version = textOf(attributes, "plugin_version");
  std::string nameSpace = textOf(attributes, "plugin_namespace");
  if (version.empty() && versionsDiffer) {
    throw std::runtime_error(qualifiedName(usual->nameSpace, usual->name) +
                             " has several versions, and ONNX Runtime does not tell it the model's opset\n"
                             "  give the node the attribute plugin_version, or register one version alone");
  }
  if (version.empty() && nameSpace.empty()) return usual;
  if (nameSpace.empty()) nameSpace = usual->nameSpace;
  constexpr auto kKind = CreatorKind::kOperator;
  CreatorHandle named = version.empty() ? newestCreator(registry.getVisibleCreators(kKind), nameSpace, usual->name)
                                        : registry.findCreator(usual->name, version, nameSpace, kKind);
  if (named) return named;
  throw std::runtime_error("the node needs " + registry.explainMiss(usual->name, version, nameSpace, kKind));
}

}  // namespace ferrule::ort
