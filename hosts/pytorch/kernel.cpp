#include "kernel.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>
#include <memory_resource>
#include <optional>
#include <utility>
#include <vector>

#include "storage.hpp"

namespace ferrule::pytorch {
namespace {

/// A field that changes with each call must not pile instances up.
constexpr size_t kMostOperators = 256;
/// Stands for a field's count where it is left at its default.
constexpr Value kAbsent = UINT64_MAX;

std::optional<Value> takeValue(Value argument, bool isOptional) {
  if (!isOptional) return argument;
  const std::unique_ptr<Value> boxed(std::bit_cast<Value*>(argument));
  return boxed ? std::optional(*boxed) : std::nullopt;
}

void append(std::pmr::string& packed, Value value) {
  packed.append(reinterpret_cast<const char*>(&value), sizeof value);
}

/// Takes a field over, and appends its count and its items. A call's packed fields are the key to its instance.
void pack(const Shim& shim, const FieldSpec& spec, std::optional<Value> value, std::pmr::string& packed) {
  size_t count = 1;
  if (!value) return append(packed, kAbsent);
  if (spec.value.index() == FERRULE_FIELD_STRING) {
    auto* string = std::bit_cast<StringObject*>(*value);
    const char* text = nullptr;
    shim.stringSize(string, &count);
    shim.stringData(string, &text);
    append(packed, count);
    packed.append(text, count);
    shim.deleteString(string);
  } else if (spec.value.index() >= FERRULE_FIELD_INTS) {
    auto* list = std::bit_cast<ListObject*>(*value);
    shim.listSize(list, &count);
    append(packed, count);
    for (size_t i = 0; i < count; ++i) {
      Value item = 0;
      shim.listItem(list, i, &item);
      append(packed, item);
    }
    shim.deleteList(list);
  } else {
    append(packed, count);
    append(packed, *value);
  }
}

Fields unpack(const std::vector<FieldSpec>& specs, std::string_view packed) {
  const auto next = [&] {
    Value value = 0;
    std::memcpy(&value, packed.data(), sizeof value);
    packed.remove_prefix(sizeof value);
    return value;
  };
  Fields fields;
  for (const FieldSpec& spec : specs) {
    const Value count = next();
    if (count == kAbsent) continue;
    const size_t type = spec.value.index();
    if (type == FERRULE_FIELD_STRING) {
      fields[spec.name] = std::string(packed.substr(0, count));
      packed.remove_prefix(count);
      continue;
    }
    std::vector<int64_t> integers(count);
    std::vector<float> reals(count);
    for (size_t i = 0; i < count; ++i) {
      integers[i] = std::bit_cast<int64_t>(next());
      reals[i] = static_cast<float>(std::bit_cast<double>(integers[i]));
    }
    fields[spec.name] = type == FERRULE_FIELD_INT     ? FieldValue(integers[0])
                        : type == FERRULE_FIELD_FLOAT ? FieldValue(reals[0])
                        : type == FERRULE_FIELD_INTS  ? FieldValue(integers)
                                                      : FieldValue(reals);
  }
  return fields;
}

FerruleThreads threadsOf(const Shim& shim) {
  uint32_t count = 1;
  shim.threadCount(&count);
  return {nullptr, static_cast<int32_t>(count),
          [](void* /*pool*/, int32_t workers, void (*work)(void*, size_t), void* user) {
            std::pair job(work, user);
            // It fails only where `work` throws, which a task never does.
            Shim::get().parallelFor(
                0, workers, 1,
                [](int64_t begin, int64_t end, void* shared) {
                  const auto& [function, argument] = *static_cast<decltype(job)*>(shared);
                  for (int64_t worker = begin; worker < end; ++worker) function(argument, worker);
                },
                &job);
          }};
}

using OwnedTensor = std::unique_ptr<TensorObject, Shim::Function<TensorObject*>>;

/// Makes the outputs with PyTorch's allocator.
class Call final : public HostCall {
 public:
  Call(const Shim& shim, size_t count, std::pmr::memory_resource* memory) : outputs(memory), shim_(shim) {
    outputs.reserve(count);
    while (outputs.size() < count) outputs.emplace_back(nullptr, shim.deleteTensor);
  }

  Tensor output(size_t index, DataType type, const Shape& shape) override {
    if (index >= outputs.size()) return {};
    Shape strides = shape;
    int64_t stride = 1;
    byteSizeOf(type, shape);
    for (size_t axis = shape.size(); axis-- > 0; stride *= std::max<int64_t>(shape[axis], 1)) strides[axis] = stride;
    const bool onCuda = device.device_type == kDLCUDA;
    TensorObject* made = nullptr;
    check(shim_.empty(std::ssize(shape), shape.data(), strides.data(), shim_.dtypeOf(type),
                      onCuda ? shim_.cuda : shim_.cpu, onCuda ? device.device_id : -1, &made),
          "allocate an output");
    outputs[index].reset(made);
    const void* data = nullptr;
    check(shim_.data(made, &data), "show an output's memory");
    return {data, type, shape, device};
  }

  std::pmr::vector<OwnedTensor> outputs;

 private:
  const Shim& shim_;
};

}  // namespace

Kernel::Kernel(OperatorSchema schema, bool takesNumbers) : schema_(std::move(schema)), takesNumbers_(takesNumbers) {}

void Kernel::call(Value* stack) {
  std::array<std::byte, 4096> buffer;
  std::pmr::monotonic_buffer_resource arena(buffer.data(), buffer.size());
  const size_t count = schema_.inputs.size();
  std::pmr::vector<Tensor> inputs(count, &arena);
  std::pmr::vector<OwnedTensor> owners(&arena);
  std::pmr::string packed(&arena);

  // Every argument has an owner before anything can be refused.
  owners.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    const OperatorSchema::Input& input = schema_.inputs[i];
    const std::optional<Value> value = takeValue(stack[i], input.optional);
    const bool isNumber = takesNumbers_ && input.scalarType != DataType::kNone;
    owners.emplace_back(value && !isNumber ? std::bit_cast<TensorObject*>(*value) : nullptr, shim_.deleteTensor);
    if (!value || !isNumber) continue;
    stack[i] = *value;
    inputs[i] = Tensor(&stack[i], isFloat(input.scalarType) ? DataType::kFloat64 : DataType::kInt64, {});
  }
  const Value* argument = stack + count;
  for (const FieldSpec& spec : schema_.creator->fields)
    pack(shim_, spec, takeValue(*argument++, !spec.required), packed);
  for (size_t i = 0; i < count; ++i) {
    if (owners[i]) inputs[i] = view(owners[i].get(), i);
  }

  Call host(shim_, schema_.outputCount, &arena);
  host.device = deviceOf(inputs);
  host.threads = threadsOf(shim_);
  if (host.device.device_type == kDLCUDA) host.stream = Shim::currentCudaStream(host.device.device_id);
  operatorFor(packed).run(inputs, host);
  if (!host.outputs.empty() && !host.outputs.back()) {
    throw Error(ErrorCode::kPlugin,
                label() + ": it has fewer outputs than with its default fields, which PyTorch forbids");
  }
  for (OwnedTensor& output : host.outputs) *stack++ = std::bit_cast<Value>(output.release());
}

Operator Kernel::operatorFor(std::string_view packedFields) {
  std::unique_lock lock(mutex_);
  if (const auto found = operators_.find(packedFields); found != operators_.end()) return found->second;
  lock.unlock();
  Operator made(schema_.creator, unpack(schema_.creator->fields, packedFields));
  lock.lock();
  if (operators_.size() == kMostOperators) operators_.clear();
  operators_.emplace(packedFields, made);
  return made;
}

DLDevice Kernel::deviceOf(std::span<const Tensor> inputs) const {
  std::optional<DLDevice> device;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i] || schema_.inputs[i].scalarType != DataType::kNone) continue;
    if (device && !isSameDevice(*device, inputs[i].device())) refuse(i, "is on another device than those before it");
    device = inputs[i].device();
  }
  return device.value_or(kHost);
}

Tensor Kernel::view(TensorObject* tensor, size_t input) const {
  bool isDefined = false;
  shim_.isDefined(tensor, &isDefined);
  if (!isDefined) return {};
  DLTensor described{.device = kHost};
  const void* data = nullptr;
  int64_t rank = 0;
  int32_t dtype = 0;
  int32_t device = 0;
  shim_.rank(tensor, &rank);
  shim_.dtype(tensor, &dtype);
  shim_.deviceType(tensor, &device);
  if (device == shim_.cuda) {
    described.device.device_type = kDLCUDA;
    shim_.deviceIndex(tensor, &described.device.device_id);
  } else if (device != shim_.cpu) {
    refuse(input, "is neither on the CPU nor on CUDA");
  }
  const DataType type = shim_.typeOf(dtype);
  if (type == DataType::kNone) refuse(input, "is of a type that Ferrule lacks");
  if (shim_.data(tensor, &data) != 0 || shim_.sizes(tensor, &described.shape) != 0 ||
      shim_.strides(tensor, &described.strides) != 0) {
    refuse(input, "is not a strided tensor");
  }
  described.data = const_cast<void*>(data);
  described.ndim = static_cast<int32_t>(rank);
  described.dtype = toDLPack(type);
  int64_t offset = 0;
  int64_t bytes = 0;
  if (shim_.storageOffset(tensor, &offset) != 0 || shim_.storageBytes(tensor, &bytes) != 0 ||
      !liesInStorage(described, offset, bytes)) {
    refuse(input, "has no memory for its elements: its storage was freed, or is too short");
  }
  return Tensor(described);
}

void Kernel::refuse(size_t input, const std::string& why) const {
  throw Error(ErrorCode::kInvalidArgument,
              label() + ": input " + std::to_string(input) + " (" + schema_.inputs[input].name + ") " + why);
}

}  // namespace ferrule::pytorch
