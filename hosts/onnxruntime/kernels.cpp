#include "kernels.hpp"

#include <ferrule/operator.hpp>
#include <ferrule/transport.hpp>

#include <algorithm>
#include <array>

#include "attributes.hpp"
#include "ort_api.hpp"
#include "shapes.hpp"

namespace ferrule::ort {
namespace {

using Types = std::vector<DataType>;

/// The types of a node's inputs or outputs, with kNone for one that it skips.
template <class Count, class Describe>
Types typesOf(const OrtApi& api, const OrtKernelInfo& info, Count getCount, Describe getType) {
  size_t count = 0;
  check(api, getCount(&info, &count));
  Types types(count);
  for (size_t i = 0; i < count; ++i) {
    OrtTypeInfo* described = nullptr;
    if (!succeeds(api, getType(&info, i, &described))) continue;
    const Owned<OrtTypeInfo> owned(described, api.ReleaseTypeInfo);
    const OrtTensorTypeAndShapeInfo* tensor = nullptr;
    ONNXTensorElementDataType type{};
    check(api, api.CastTypeInfoToTensorInfo(described, &tensor));
    if (tensor != nullptr) check(api, api.GetTensorElementType(tensor, &type));
    types[i] = fromOnnx(type);
    if (types[i] == DataType::kNone) throw std::runtime_error("the node has a value of a type that Ferrule lacks");
  }
  return types;
}

struct Node {
  Node(const OrtApi& api, const OrtKernelInfo& info)
      : inputs(typesOf(api, info, api.KernelInfo_GetInputCount, api.KernelInfo_GetInputTypeInfo)),
        outputs(typesOf(api, info, api.KernelInfo_GetOutputCount, api.KernelInfo_GetOutputTypeInfo)) {}

  Types inputs;
  Types outputs;
};

std::vector<Tensor> constantsOf(const OrtApi& api, const OrtKernelInfo& info, const Node& node) {
  std::vector<Tensor> constants(node.inputs.size());
  for (size_t i = 0; i < constants.size(); ++i) {
    int isConstant = 0;
    const OrtValue* value = nullptr;
    if (node.inputs[i] != DataType::kNone)
      check(api, api.KernelInfoGetConstantInput_tensor(&info, i, &isConstant, &value));
    if (isConstant != 0) constants[i] = tensorOf(api, *value);
  }
  return constants;
}

DLDevice deviceOf(const OrtApi& api, const OrtMemoryInfo& memory) {
  OrtMemoryInfoDeviceType type{};
  int id = 0;
  api.MemoryInfoGetDeviceType(&memory, &type);
  check(api, api.MemoryInfoGetId(&memory, &id));
  return type == OrtMemoryInfoDeviceType_GPU ? DLDevice{kDLCUDA, id} : kHost;
}

DLDevice providersDevice(const OrtApi& api, const OrtKernelInfo& info) {
  const auto allocator = create(api, api.ReleaseAllocator, api.KernelInfoGetAllocator, &info, OrtMemTypeDefault);
  return deviceOf(api, *allocator->Info(allocator.get()));
}

class Call final : public HostCall {
 public:
  Call(KernelCall& kernel, const Types& types) : kernel_(kernel), types_(types) {}

  Tensor output(size_t index, DataType type, const Shape& shape) override {
    if (index >= types_.size() || types_[index] == DataType::kNone) return {};
    if (type != types_[index]) {
      throw std::runtime_error("output " + std::to_string(index) + " is " + std::string(nameOf(type)) +
                               ", but ONNX Runtime expects " + std::string(nameOf(types_[index])) +
                               ": a field or an optional input chose the type in a way that it cannot be told of");
    }
    return {kernel_.dataOf(*kernel_.output(index, shape)), type, shape, device};
  }

 private:
  KernelCall& kernel_;
  const Types& types_;
};

/// Puts a call on the CUDA provider's stream. Its host scalars stay on the CPU.
void moveToGpu(const OrtApi& api, KernelCall& kernel, Call& call) {
  for (size_t i = 0; i < kernel.inputs().size(); ++i) {
    if (kernel.inputValues()[i] == nullptr) continue;
    const OrtMemoryInfo* memory = nullptr;
    check(api, api.GetTensorMemoryInfo(kernel.inputValues()[i], &memory));
    kernel.inputs()[i].device = deviceOf(api, *memory);
  }
  call.stream = kernel.computeStream();
  if (call.stream == nullptr) call.stream = cudaDefaultStream();
}

Owned<OrtOpAttr> attributeOf(const OrtApi& api, const std::string& name, const FieldValue& value) {
  constexpr std::array kTypes{ORT_OP_ATTR_INT, ORT_OP_ATTR_FLOAT, ORT_OP_ATTR_STRING, ORT_OP_ATTR_INTS,
                              ORT_OP_ATTR_FLOATS};
  const auto make = [&](const void* data, size_t count) {
    return create(api, api.ReleaseOpAttr, api.CreateOpAttr, name.c_str(), data, static_cast<int>(count),
                  kTypes[value.index()]);
  };
  return std::visit(
      [&](const auto& held) {
        if constexpr (requires { held.data(); }) {
          return make(held.data(), held.size());
        } else {
          return make(&held, 1);
        }
      },
      value);
}

/// ONNX Runtime's own kernel for a node. It is asked for by the first input's type, which ONNX calls T or T1.
std::shared_ptr<OrtOp> ownKernel(const OrtApi& api, const OrtKernelInfo& info, const std::string& name, int opset,
                                 const Node& node, const Fields& fields) {
  std::vector<Owned<OrtOpAttr>> owned;
  std::vector<const OrtOpAttr*> attributes;
  attributes.reserve(fields.size());
  for (const auto& [field, value] : fields)
    attributes.push_back(owned.emplace_back(attributeOf(api, field, value)).get());
  const auto type = static_cast<ONNXTensorElementDataType>(node.inputs.at(0));
  for (const char* constraint : {"T", "T1"}) {
    OrtOp* op = nullptr;
    if (succeeds(api, api.CreateOp(&info, name.c_str(), "", opset, &constraint, &type, 1, attributes.data(),
                                   std::ssize(attributes), std::ssize(node.inputs), std::ssize(node.outputs), &op))) {
      return {op, api.ReleaseOp};
    }
  }
  throw std::runtime_error("neither Ferrule nor ONNX Runtime has a " + name + " for the node's types");
}

/// `op` gives the outputs' shapes, which ONNX Runtime's kernel wants made for it.
void runOwnKernel(const OrtApi& api, const OrtOp& own, const Operator& op, size_t outputCount, KernelCall& kernel) {
  std::vector<InputKind> kinds;
  std::vector<Shape> shapes;
  for (const DLTensor& input : kernel.inputs()) {
    kinds.push_back({input.ndim >= 0, DataType::kNone, input.ndim});
    shapes.emplace_back(std::span<const int64_t>(input.shape, std::max(input.ndim, 0)));
  }
  shapes = outputShapes(op.declare(kinds), shapes);
  std::vector<OrtValue*> outputs(outputCount);
  for (size_t i = 0; i < outputCount; ++i) outputs[i] = kernel.output(i, shapes.at(i));
  check(api, api.InvokeOp(&kernel.context(), &own, kernel.inputValues().data(), std::ssize(kinds), outputs.data(),
                          std::ssize(outputs)));
}

bool takesTypes(const OperatorSchema& schema, const Node& node) {
  for (size_t i = 0; i < std::min(node.inputs.size(), schema.inputs.size()); ++i) {
    const uint64_t types = schema.inputs[i].types;
    const auto type = static_cast<int32_t>(node.inputs[i]);
    if (types != 0 && type != 0 && (types & FERRULE_TYPE_BIT(type)) == 0) return false;
  }
  return true;
}

}  // namespace

Kernel makeKernel(const OrtApi& api, const OrtKernelInfo& info, const CreatorHandle& creator, bool onCuda) {
  const Node node(api, info);
  const Operator op(creator, fieldsOf(*creator, attributesOf(api, info)),
                    {.constants = onCuda ? std::vector<Tensor>() : constantsOf(api, info, node)});
  // ONNX Runtime does not say how many threads it has. With fewer, each does the work of several.
  const int32_t workers = transport::hostDevice().threads(0).count;
  const DLDevice device = onCuda ? providersDevice(api, info) : kHost;
  return [&api, op, outputs = node.outputs, workers, device](KernelCall& kernel) {
    Call call(kernel, outputs);
    call.device = device;
    call.threads = kernel.threads(workers);
    if (device.device_type == kDLCUDA) moveToGpu(api, kernel, call);
    std::vector<Tensor> inputs;
    inputs.reserve(kernel.inputs().size());
    for (const DLTensor& input : kernel.inputs()) input.ndim >= 0 ? inputs.emplace_back(input) : inputs.emplace_back();
    op.run(inputs, call);
  };
}

Kernel makeStandardKernel(const OrtApi& api, const OrtKernelInfo& info, const OperatorSchema& schema, int opset) {
  const CreatorHandle& creator = schema.creator;
  const Node node(api, info);
  if (takesTypes(schema, node)) return makeKernel(api, info, creator, false);
  const Fields fields = fieldsOf(*creator, attributesOf(api, info));
  const auto own = ownKernel(api, info, creator->name, opset, node, fields);
  return [&api, own, op = Operator(creator, fields), count = node.outputs.size()](KernelCall& kernel) {
    runOwnKernel(api, *own, op, count, kernel);
  };
}

}  // namespace ferrule::ort
