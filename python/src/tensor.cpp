/// ferrule.Tensor and ferrule.Stream.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <ferrule/transport.hpp>

#include <mutex>

#include "arguments.hpp"
#include "arrays.hpp"
#include "bindings.hpp"
#include "in_flight.hpp"

namespace ferrule::python {
namespace {

using namespace nb::literals;

/// A stream is for one thread at a time, and Python code expects no race.
struct SharedStream {
  explicit SharedStream(const std::string& uri) : stream(transport::openDevice(uri)->createStream(nullptr)) {}

  template <class Body>
  void use(const Body& body) {
    const GilReleased released;
    const std::scoped_lock lock(mutex);
    stream->device().requireUsable();
    body(*stream);
  }

  std::unique_ptr<transport::Stream> stream;
  std::mutex mutex;
};

/// A name, or anything that NumPy takes for a type.
DataType typeOf(nb::handle dtype) {
  const nb::str name = nb::isinstance<nb::str>(dtype)
                           ? nb::str(dtype)
                           : nb::str(nb::module_::import_("numpy").attr("dtype")(dtype).attr("name"));
  for (int32_t code = 1; code <= FERRULE_BFLOAT16; ++code) {
    if (fromOnnx(code) != DataType::kNone && nameOf(fromOnnx(code)) == textOf(name)) return fromOnnx(code);
  }
  throw Error(ErrorCode::kInvalidArgument, std::string("there is no element type \"") + textOf(name) + "\"");
}

Transfer transferOf(std::optional<bool> copy) {
  return !copy ? Transfer::kCheapest : *copy ? Transfer::kCopy : Transfer::kZeroCopy;
}

nb::object asNumpy(const Tensor& tensor, std::optional<bool> copy) {
  return toNumpy(withoutGil([&] {
    Tensor host = tensor.to("cpu://", transferOf(copy));
    host.wait();
    return host;
  }));
}

void copyFrom(const Tensor& tensor, nb::handle source, SharedStream* stream) {
  // Only CUDA's producers are told a stream, so it must be one of CUDA's.
  const bool isOnCuda = stream != nullptr && stream->stream->device().info().device.device_type == kDLCUDA;
  Tensor from = toTensor(source, {.stream = isOnCuda ? stream->stream->native() : nullptr, .plainType = tensor.type()});
  noteWrite(tensor);
  if (stream == nullptr) return withoutGil([&] { tensor.copyFrom(from); });

  transport::Device& device = stream->stream->device();
  Loans loans;
  if (isSameDevice(from.device(), device.info().device)) loans.add(source, from);
  if (!loans.empty()) {
    // A copy from a plain view would wait, and so would the end of this record of it.
    from = from.tracked();
    from.memory()->releaseIsOrdered = true;
  }
  stream->use([&](transport::Stream& queue) { tensor.copyFrom(from, &queue); });
  if (!loans.empty()) loans.holdUntilDone(device, stream->stream->native());
}

struct Moved {
  Tensor tensor;
  bool isCopy;
};

/// Throws BufferError where the tensor cannot be had on `wanted`, or not without a copy that is forbidden.
Moved moveForConsumer(const Tensor& tensor, DLDevice wanted, std::optional<bool> copy) {
  if (isSameDevice(wanted, tensor.device()) && copy != true) return {tensor, false};
  std::string uri;
  try {
    const auto device = transport::openDevice(wanted);
    if (!isSameDevice(device->info().device, wanted)) throw Error(ErrorCode::kDevice, "there is no such device");
    uri = device->info().uri;
  } catch (const Error& error) {
    throw nb::buffer_error((std::string("the tensor cannot be exported to that dl_device: ") + error.what()).c_str());
  }
  try {
    if (copy != true) return {tensor.to(uri, Transfer::kZeroCopy), false};
  } catch (const Error& error) {
    if (copy == false) throw nb::buffer_error(error.what());
  }
  return {tensor.copyTo(uri), true};
}

/// On CUDA, None is the default stream, and -1 leaves the ordering to the consumer.
DLManagedTensorVersioned* exportOn(const Tensor& tensor, std::optional<int64_t> stream) {
  if (tensor.device().device_type != kDLCUDA || tensor.memory() == nullptr) return tensor.exportDLPack();
  if (stream == -1) {
    const Tensor untracked(tensor.dlpack(), tensor.owner());
    return (tensor.isReadOnly() ? untracked.readOnly() : untracked).exportDLPack();
  }
  void* native = pointerOf(std::max<int64_t>(stream.value_or(1), 1));
  return tensor.exportDLPack(tensor.memory()->device->createStream(native).get());
}

nb::object exportCapsule(const Tensor& tensor, std::optional<int64_t> stream,
                         std::optional<std::pair<int, int>> version, std::optional<std::pair<int, int>> device,
                         std::optional<bool> copy) {
  const bool isVersioned = version && version->first >= 1;
  const DLDevice wanted = device ? DLDevice{static_cast<DLDeviceType>(device->first), device->second} : tensor.device();
  DLManagedTensorVersioned* exported = withoutGil([&] {
    const Moved moved = moveForConsumer(tensor, wanted, copy);
    if (moved.tensor.isReadOnly() && !isVersioned)
      throw nb::buffer_error("the tensor is read-only, which this consumer cannot be told");
    DLManagedTensorVersioned* managed = exportOn(moved.tensor, stream);
    if (moved.isCopy) managed->flags |= DLPACK_FLAG_BITMASK_IS_COPIED;
    return managed;
  });
  return toCapsule(exported, isVersioned);
}

}  // namespace

nb::tuple tupleOf(const Shape& shape) {
  nb::list dims;
  for (const int64_t dim : shape) dims.append(dim < 0 ? nb::none() : nb::int_(dim));
  return nb::tuple(dims);
}

void* streamOf(nb::handle stream) {
  if (stream.is_none()) return nullptr;
  static const nb::handle type = nb::type<SharedStream>();
  if (stream.type().is(type) && nb::inst_ready(stream)) return nb::inst_ptr<SharedStream>(stream)->stream->native();
  // CUDA calls its default stream 0, where Ferrule's null means no stream; 1 is that stream's other name.
  if (uintptr_t handle = 0; nb::try_cast(stream, handle)) return pointerOf(std::max<uintptr_t>(handle, 1));
  throw Error(
      ErrorCode::kInvalidArgument,
      std::string("a stream is a ferrule.Stream or a handle as an integer, not a ") + nb::inst_name(stream).c_str());
}

Tensor noticingSharedMemory(Tensor tensor) {
  static bool isRegistered = false;
  if (!isRegistered && tensor.uri() == "shm://") isRegistered = nb::module_::import_("ferrule._sharing").is_valid();
  return tensor;
}

void bindTensor(nb::module_& module) {
  nb::class_<SharedStream>(module, "Stream", "A queue of work on one device.")
      .def(nb::init<std::string>(), "device"_a)
      .def_prop_ro("handle",
                   [](const SharedStream& self) { return reinterpret_cast<uintptr_t>(self.stream->native()); })
      .def("synchronize", [](SharedStream& self) {
        self.use([](transport::Stream& stream) { stream.synchronize(); });
        releaseFinishedLoans();
      });

  nb::class_<Tensor>(module, "Tensor", "An array on any of Ferrule's devices.")
      .def(
          "__init__", [](Tensor* self, nb::handle array) { new (self) Tensor(toTrackedTensor(array)); }, "array"_a,
          "Views an array, without a copy where it can.")
      .def_static(
          "empty",
          [](const std::vector<int64_t>& shape, nb::handle dtype, const std::string& device) {
            return noticingSharedMemory(Tensor::empty(typeOf(dtype), Shape(shape), device));
          },
          "shape"_a, "dtype"_a, "device"_a = "cpu://", "Allocates, with undefined contents.")
      .def_static(
          "wrap",
          [](uintptr_t address, const std::vector<int64_t>& shape, nb::handle dtype, const std::string& device,
             nb::handle release) {
            return Tensor::wrap(device, pointerOf(address), typeOf(dtype), Shape(shape),
                                release.is_none() ? nullptr : callbackOf(release));
          },
          "address"_a, "shape"_a, "dtype"_a, "device"_a = "cpu://", "release"_a = nb::none(),
          "Views dense memory by its address or handle. `release()` is called when nothing uses it any more.")
      .def_prop_ro("shape", [](const Tensor& tensor) { return tupleOf(tensor.shape()); })
      .def_prop_ro("dtype", [](const Tensor& tensor) { return nameOf(tensor.type()); })
      .def_prop_ro("device", &Tensor::uri)
      .def_prop_ro("address", [](const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.data()); })
      .def(
          "to",
          [](const Tensor& tensor, const std::string& device, std::optional<bool> copy) {
            return noticingSharedMemory(withoutGil([&] { return tensor.to(device, transferOf(copy)); }));
          },
          "device"_a, "copy"_a = nb::none(),
          "This tensor on another device: shared where it can be, else copied. `copy` demands the one or the other.")
      .def("copy_from", copyFrom, "source"_a, "stream"_a = nb::none(),
           "Writes an array of the same type and shape into this tensor.")
      .def(
          "wait",
          [](const Tensor& tensor) {
            withoutGil([&] { tensor.wait(); });
            releaseFinishedLoans();
          },
          "Waits for the work that is enqueued on it.")
      .def(
          "numpy", [](const Tensor& tensor) { return asNumpy(tensor, true); }, "Copies into a NumPy array.")
      .def(
          "__array__",
          [](const Tensor& tensor, nb::handle /*dtype*/, std::optional<bool> copy) { return asNumpy(tensor, copy); },
          "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack__", exportCapsule, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
           "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__",
           [](const Tensor& tensor) {
             return std::pair<int, int>(tensor.device().device_type, tensor.device().device_id);
           })
      .def("__reduce__",
           [](nb::handle self) { return nb::make_tuple(nb::type<Tensor>(), nb::make_tuple(self.attr("numpy")())); })
      .def("__repr__", [](const Tensor& tensor) {
        return "<ferrule.Tensor " + std::string(nameOf(tensor.type())) + " " + toString(tensor.shape()) + " on " +
               tensor.uri() + ">";
      });
}

}  // namespace ferrule::python
