/// ferrule.Operator. It is a type of Python's own C API, because a vectorcall costs a fraction of a bound `__call__`.
#include <ferrule/operator.hpp>

#include "arguments.hpp"
#include "arrays.hpp"
#include "bindings.hpp"

namespace ferrule::python {
namespace {

struct OperatorObject {
  PyObject head;
  vectorcallfunc call;
  Operator* op;
};

/// The vectors of a call, whose memory the next call uses again. The GIL guards the spare ones.
struct CallTensors {
  struct Vectors {
    std::vector<Tensor> inputs, buffers, results;
  };

  static Vectors& spare() {
    static auto& vectors = *new Vectors;
    return vectors;
  }

  CallTensors() : own(std::move(spare())) {}
  ~CallTensors() {
    for (auto* tensors : {&own.inputs, &own.buffers, &own.results}) tensors->clear();
    spare() = std::move(own);
  }
  CallTensors(const CallTensors&) = delete;
  CallTensors& operator=(const CallTensors&) = delete;

  Vectors own;
};

nb::object call(const Operator& op, std::span<PyObject* const> arrays, nb::handle out, void* stream) {
  CallTensors tensors;
  auto& [inputs, buffers, results] = tensors.own;
  OutputKind kind;
  for (const nb::handle array : arrays) {
    inputs.push_back(array.is_none() ? Tensor()
                                     : toTensor(array, {.role = "input", .position = inputs.size(), .stream = stream}));
    if (inputs.back()) kind.notice(array, inputs.back());
  }
  const nb::object several = PyTuple_Check(out.ptr()) || PyList_Check(out.ptr()) ? nb::tuple(out) : nb::object();
  const auto given = [&](size_t i) {
    return several.is_valid() ? nb::handle(PyTuple_GET_ITEM(several.ptr(), i)) : out;
  };
  for (size_t i = 0; i < (several.is_valid() ? nb::len(several) : out.is_none() ? 0 : 1); ++i) {
    const ImportOptions options{.role = "the buffer for output", .position = i, .writable = true, .stream = stream};
    buffers.push_back(given(i).is_none() ? Tensor() : toTensor(given(i), options));
  }

  withoutGil([&] { op.run(inputs, buffers, results, stream); });
  const auto convert = [&](size_t i) {
    return kind.convert(results[i], i < buffers.size() && buffers[i] ? given(i) : nb::handle());
  };
  if (results.size() == 1) return convert(0);
  nb::list converted;
  for (size_t i = 0; i < results.size(); ++i) converted.append(convert(i));
  return nb::tuple(converted);
}

/// Gives the exception that is being handled to nanobind's translators, which run only round a function of its own.
[[gnu::cold]] PyObject* raise() noexcept {
  const nb::object rethrow = nb::cpp_function([thrown = std::current_exception()] { std::rethrow_exception(thrown); });
  return PyObject_CallNoArgs(rethrow.ptr());
}

PyObject* vectorcall(PyObject* self, PyObject* const* args, size_t flags, PyObject* keywords) noexcept try {
  const size_t count = PyVectorcall_NARGS(flags);
  nb::handle out = Py_None;
  nb::handle stream = Py_None;
  for (Py_ssize_t i = 0; keywords != nullptr && i < PyTuple_GET_SIZE(keywords); ++i) {
    const std::string name = textOf(PyTuple_GET_ITEM(keywords, i));
    if (name != "out" && name != "stream") {
      throw Error(ErrorCode::kInvalidArgument,
                  "a call takes its inputs by position, and the keywords out and stream, not " + std::string(name));
    }
    (name == "out" ? out : stream) = args[count + i];
  }
  return call(*reinterpret_cast<OperatorObject*>(self)->op, {args, count}, out, streamOf(stream)).release().ptr();
} catch (...) {
  return raise();
}

void destroy(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  delete reinterpret_cast<OperatorObject*>(self)->op;
  type->tp_free(self);
  Py_DECREF(type);
}

}  // namespace

void bindOperator(nb::module_& module) {
  static std::array<PyMemberDef, 2> members{
      {{"__vectorcalloffset__", Py_T_PYSSIZET, offsetof(OperatorObject, call), Py_READONLY}}};
  std::array<PyType_Slot, 5> slots{
      {{Py_tp_doc, const_cast<char*>("op(*inputs, out=None, stream=None) runs on the device of its inputs.")},
       {Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
       {Py_tp_dealloc, reinterpret_cast<void*>(destroy)},
       {Py_tp_members, members.data()}}};
  PyType_Spec spec{"ferrule._core.Operator", sizeof(OperatorObject), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots.data()};
  const nb::object type = nb::steal(PyType_FromSpec(&spec));
  if (!type.is_valid()) throw nb::python_error();
  module.attr("Operator") = type;

  module.def("op", [type = type.ptr()](const std::string& name, const Fields& fields, const RuntimeOptions& runtime,
                                       const std::string& version, const std::string& tactic) {
    auto op = std::make_unique<Operator>(name, fields, OperatorOptions{runtime, version, tactic});
    auto* object = PyObject_New(OperatorObject, reinterpret_cast<PyTypeObject*>(type));
    if (object == nullptr) throw nb::python_error();
    object->call = vectorcall;
    object->op = op.release();
    return nb::steal(&object->head);
  });
}

}  // namespace ferrule::python
