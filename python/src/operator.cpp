/// ferrule.Operator. It is a type of Python's own C API, because a vectorcall costs a fraction of a bound `__call__`.
#include <ferrule/operator.hpp>
#include <ferrule/transport.hpp>

#include "arguments.hpp"
#include "arrays.hpp"
#include "bindings.hpp"
#include "in_flight.hpp"

// After Python.h, which it needs.
#include <structmember.h>

namespace ferrule::python {
namespace {

/// Interned, as the names in a program's text are.
PyObject* outKeyword = nullptr;
PyObject* streamKeyword = nullptr;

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

std::shared_ptr<transport::Device> deviceOf(const Tensor& tensor) {
  return tensor.memory() != nullptr ? tensor.memory()->device : transport::openDevice(tensor.device());
}

/// `views` describe the inputs and then the buffers of a call that is enqueued on the buffers' device.
[[gnu::noinline]] void holdRepeated(std::span<PyObject* const> arrays, std::span<PyObject* const> buffers,
                                    std::span<const DLTensor> views, void* stream) {
  Loans loans;
  for (size_t i = 0; i < views.size(); ++i)
    loans.add(i < arrays.size() ? arrays[i] : buffers[i - arrays.size()], views[i]);
  if (!loans.empty()) loans.holdUntilDone(*transport::openDevice(views.back().device), stream);
}

/// Makes a call that is laid out as the operator's latest without a Tensor for each array. Gives null for another.
nb::object repeat(const Operator& op, std::span<PyObject* const> arrays, nb::handle out, void* stream) {
  constexpr size_t kMostArrays = 16;
  PyObject* single = out.ptr();
  const bool isTuple = PyTuple_CheckExact(single);
  const std::span<PyObject* const> buffers(isTuple ? &PyTuple_GET_ITEM(single, 0) : &single,
                                           isTuple ? PyTuple_GET_SIZE(single) : 1);
  if (arrays.size() + buffers.size() > kMostArrays) return {};
  std::array<DLTensor, kMostArrays> views;
  std::array<int64_t, kMostArrays> integers;
  std::array<float, kMostArrays> reals;
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (arrays[i] == Py_None) {
      views[i] = {.device = kHost, .ndim = -1};
    } else if (PyFloat_CheckExact(arrays[i])) {
      reals[i] = static_cast<float>(PyFloat_AS_DOUBLE(arrays[i]));
      views[i] = {&reals[i], kHost, 0, toDLPack(DataType::kFloat32)};
    } else if (PyLong_CheckExact(arrays[i])) {
      if (!nb::try_cast(nb::handle(arrays[i]), integers[i])) return {};
      views[i] = {&integers[i], kHost, 0, toDLPack(DataType::kInt64)};
    } else if (!describeArray(arrays[i], false, stream, views[i])) {
      return {};
    }
  }
  const std::span outputs(views.data() + arrays.size(), buffers.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!describeArray(buffers[i], true, stream, outputs[i])) return {};
  }
  const auto noteWrites = [&] {
    for (const nb::handle buffer : buffers) noteWrite(buffer);
  };
  try {
    if (!withoutGil([&] { return op.repeat({views.data(), arrays.size()}, outputs, stream); })) return {};
  } catch (const Error&) {
    noteWrites();  // A fault may come after part of an output.
    throw;
  }
  if (stream != nullptr) holdRepeated(arrays, buffers, {views.data(), arrays.size() + buffers.size()}, stream);
  noteWrites();
  return nb::borrow(buffers.size() == 1 ? buffers[0] : single);
}

[[gnu::noinline]] nb::object call(const Operator& op, std::span<PyObject* const> arrays, nb::handle out, void* stream) {
  CallTensors tensors;
  auto& [inputs, buffers, results] = tensors.own;
  OutputKind kind;
  for (const nb::handle array : arrays) {
    inputs.push_back(
        array.is_none()
            ? Tensor()
            : toTensor(array, {.role = "input", .position = inputs.size(), .stream = stream, .borrowed = true}));
    if (inputs.back()) kind.notice(array, inputs.back());
  }
  const nb::object several = PyTuple_Check(out.ptr()) || PyList_Check(out.ptr()) ? nb::tuple(out) : nb::object();
  const auto given = [&](size_t i) {
    return several.is_valid() ? nb::handle(PyTuple_GET_ITEM(several.ptr(), i)) : out;
  };
  for (size_t i = 0; i < (several.is_valid() ? nb::len(several) : out.is_none() ? 0 : 1); ++i) {
    const ImportOptions options{
        .role = "the buffer for output", .position = i, .writable = true, .stream = stream, .borrowed = true};
    buffers.push_back(given(i).is_none() ? Tensor() : toTensor(given(i), options));
  }

  for (size_t i = 0; i < buffers.size(); ++i) {
    if (buffers[i]) noteWrite(given(i));
  }
  withoutGil([&] { op.run(inputs, buffers, results, stream); });
  if (stream != nullptr) {
    Loans loans;
    for (size_t i = 0; i < inputs.size(); ++i) loans.add(arrays[i], inputs[i]);
    for (size_t i = 0; i < buffers.size(); ++i) loans.add(given(i), buffers[i]);
    const auto placed = std::ranges::find_if_not(inputs, &Tensor::onHost);
    if (!loans.empty() && placed != inputs.end()) loans.holdUntilDone(*deviceOf(*placed), stream);
  }
  const auto convert = [&](size_t i) {
    return i < buffers.size() && buffers[i] ? OutputKind::within(given(i), buffers[i], results[i])
                                            : kind.convert(results[i]);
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
    PyObject* keyword = PyTuple_GET_ITEM(keywords, i);
    if (keyword == outKeyword || keyword == streamKeyword) {
      (keyword == outKeyword ? out : stream) = args[count + i];
      continue;
    }
    const std::string name = textOf(keyword);
    if (name != "out" && name != "stream") {
      throw Error(ErrorCode::kInvalidArgument,
                  "a call takes its inputs by position, and the keywords out and stream, not " + std::string(name));
    }
    (name == "out" ? out : stream) = args[count + i];
  }
  const Operator& op = *reinterpret_cast<OperatorObject*>(self)->op;
  void* native = stream.is_none() ? nullptr : streamOf(stream);
  nb::object repeated = out.is_none() ? nb::object() : repeat(op, {args, count}, out, native);
  return (repeated.is_valid() ? repeated.release() : call(op, {args, count}, out, native).release()).ptr();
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
  outKeyword = PyUnicode_InternFromString("out");
  streamKeyword = PyUnicode_InternFromString("stream");
  static std::array<PyMemberDef, 2> members{
      {{"__vectorcalloffset__", T_PYSSIZET, offsetof(OperatorObject, call), READONLY}}};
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
