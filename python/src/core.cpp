/// ferrule._core: the module, and its engines. It links neither the builder nor protobuf.
#include <nanobind/stl/string_view.h>
#include <ferrule/transport.hpp>

#include <mutex>

#include "arguments.hpp"
#include "arrays.hpp"
#include "bindings.hpp"
#include "ctrl_c.hpp"
#include "in_flight.hpp"

namespace ferrule::python {
namespace {

using namespace nb::literals;

template <class Visit>
void forEachItem(nb::handle mapping, const char* role, const Visit& visit) {
  if (!nb::isinstance<nb::dict>(mapping) && !nb::hasattr(mapping, "keys")) {
    throw Error(ErrorCode::kInvalidArgument,
                std::string(role) + " must be a dict of arrays by name, not " + nb::inst_name(mapping).c_str());
  }
  const auto items =
      nb::borrow<nb::dict>(nb::isinstance<nb::dict>(mapping) ? nb::borrow(mapping) : nb::dict().type()(mapping));
  for (const auto [key, array] : items) visit(textOf(key), array);
}

nb::module_ messages() {
  return nb::module_::import_("ferrule._messages");
}

nb::object decode(const Tensor& message) {
  const Tensor onHost = message.copyTo("cpu://");
  return messages().attr("decode")(nb::bytes(onHost.data(), onHost.byteSize()));
}

/// One call's arrays as tensors by position, and its results as arrays again.
class EngineCall {
 public:
  EngineCall(const Engine& engine, nb::handle given, nb::handle outputs, void* stream)
      : inputs(engine.inputs().size()), results(engine.outputs().size()), engine_(engine) {
    forEachItem(given, "inputs", [&](std::string_view name, nb::handle array) {
      const size_t index = engine.inputIndex(name);
      if (const std::string& kind = engine.inputs()[index].message; !kind.empty()) {
        inputs[index] = toTensor(messages().attr("encode")(array, kind, name));
        return;
      }
      inputs[index] =
          toTensor(array, {.role = "input", .name = name, .stream = stream, .plainType = engine.inputs()[index].type});
      kind_.notice(array, inputs[index]);
      if (stream != nullptr) loans.add(array, inputs[index]);
    });
    if (outputs.is_none()) return;
    buffers.resize(results.size());
    arrays_.resize(results.size());
    forEachItem(outputs, "outputs", [&](std::string_view name, nb::handle array) {
      const size_t index = engine.outputIndex(name);
      buffers[index] =
          toTensor(array, {.role = "the buffer for output", .name = name, .writable = true, .stream = stream});
      arrays_[index] = nb::borrow(array);
      if (stream != nullptr) loans.add(array, buffers[index]);
    });
    for (const nb::object& array : arrays_) {
      if (array.is_valid()) noteWrite(array);
    }
  }

  nb::dict finish() const {
    nb::dict named;
    for (size_t i = 0; i < results.size(); ++i) {
      named[strOf(engine_.outputs()[i].name)] = !engine_.outputs()[i].message.empty() ? decode(results[i])
                                                : !buffers.empty() && buffers[i]
                                                    ? OutputKind::within(arrays_[i], buffers[i], results[i])
                                                    : kind_.convert(results[i]);
    }
    return named;
  }

  std::vector<Tensor> inputs;
  std::vector<Tensor> buffers;
  std::vector<Tensor> results;
  Loans loans;

 private:
  const Engine& engine_;
  OutputKind kind_;
  std::vector<nb::object> arrays_;
};

/// The GIL does not protect a context while it runs, and Python code expects no race.
struct SharedContext {
  explicit SharedContext(const Engine& from) : engine(from), context(from.context()) {}

  template <class Body>
  auto use(const Body& body) {
    return interruptibly([&] {
      const std::scoped_lock lock(mutex);
      return body(context);
    });
  }

  Engine engine;
  Context context;
  std::mutex mutex;
};

void bindEngine(nb::module_& module) {
  const auto specsOf = [](const std::vector<TensorSpec>& specs) {
    const nb::object make = nb::module_::import_("ferrule._arrays").attr("TensorSpec");
    nb::dict named;
    for (const TensorSpec& spec : specs)
      named[strOf(spec.name)] =
          make(spec.message.empty() ? nameOf(spec.type) : spec.message,
               spec.shape && spec.message.empty() ? nb::object(tupleOf(*spec.shape)) : nb::none());
    return named;
  };
  nb::class_<SharedContext>(module, "Context", "The buffers and the stream of one thread's runs.")
      .def(
          "run",
          [](SharedContext& self, nb::handle inputs, nb::handle outputs, nb::handle handle) {
            void* stream = streamOf(handle);
            EngineCall call(self.engine, inputs, outputs, stream);
            self.use([&](Context& context) { context.run(call.inputs, call.buffers, call.results, stream); });
            if (!call.loans.empty()) call.loans.holdUntilDone(*transport::openDevice(self.engine.device()), stream);
            return call.finish();
          },
          "inputs"_a, "outputs"_a = nb::none(), "stream"_a = nb::none(),
          "Runs, writing into the arrays in `outputs`. With a stream's handle, it may return before the device is "
          "done.")
      .def(
          "synchronize",
          [](SharedContext& self) {
            self.use([](Context& context) { context.synchronize(); });
            releaseFinishedLoans();
          },
          "Waits for the enqueued runs, and raises a fault that one of them reported.")
      .def_prop_ro("bytes_copied",
                   [](SharedContext& self) { return self.use([](Context& context) { return context.bytesCopied(); }); })
      .def_prop_ro("memory_bytes", [](SharedContext& self) {
        return self.use([](Context& context) { return context.memoryBytes(); });
      });

  nb::class_<Engine>(module, "Engine", nb::dynamic_attr(),
                     "A model that is ready to run on one device. Immutable and thread-safe.")
      .def_prop_ro("inputs", [specsOf](const Engine& engine) { return specsOf(engine.inputs()); })
      .def_prop_ro("outputs", [specsOf](const Engine& engine) { return specsOf(engine.outputs()); })
      .def_prop_ro("device", &Engine::device)
      .def("save", &Engine::save, "path"_a, nb::call_guard<GilReleased>(), "Writes the engine's file atomically.")
      .def("__bytes__",
           [](const Engine& engine) {
             nb::bytes copy;
             engine.readBytes([&](std::span<const std::byte> file) { copy = nb::bytes(file.data(), file.size()); });
             return copy;
           })
      .def("context", [](const Engine& engine) { return new SharedContext(engine); })
      .def(
          "run",
          [](const Engine& engine, nb::handle inputs) {
            EngineCall call(engine, inputs, nb::none(), nullptr);
            interruptibly([&] { engine.run(call.inputs, call.results); });
            return call.finish();
          },
          "inputs"_a, "Runs on a dict of arrays, and gives a dict of new ones in the model's output order.");

  nb::class_<RuntimeOptions>(module, "RuntimeOptions")
      .def(nb::init<std::vector<std::filesystem::path>, int, std::filesystem::path>());
  module.def("load",
             [](const nb::bytes& bytes, const RuntimeOptions& runtime, const std::string& device, bool allowCode) {
               return withoutGil([&, view = viewOf(bytes)] { return load(view, {runtime, device, allowCode}); });
             });
  module.def("load",
             [](const std::filesystem::path& path, const RuntimeOptions& runtime, const std::string& device,
                bool allowCode) { return withoutGil([&] { return load(path, {runtime, device, allowCode}); }); });
}

void raiseInPython(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object make = nb::module_::import_("ferrule._errors").attr("from_code");
    const nb::object raised = make(static_cast<int>(error.code()), nb::bytes(error.what()));
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  } catch (const Interrupted&) {
    if (PyErr_CheckSignals() == 0) PyErr_SetNone(PyExc_KeyboardInterrupt);
  }
}

}  // namespace

}  // namespace ferrule::python

NB_MODULE(_core, module) {
  using namespace ferrule;
  using namespace ferrule::python;
  nb::register_exception_translator(raiseInPython);
  ctrlC();  // Before a driver has a handler of its own.
  module.attr("_ctrl_c") = nb::capsule(reinterpret_cast<void*>(ctrlC));
  module.attr("version") = FERRULE_VERSION;
  bindTensor(module);
  bindTransports(module);
  bindEngine(module);
  bindOperator(module);
  bindPlugins(module);
}
