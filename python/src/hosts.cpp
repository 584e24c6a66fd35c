/// ferrule._hosts: what ferrule.torch and ferrule.onnxruntime need to know of operators, and PyTorch's kernels.
#include <nanobind/stl/pair.h>
#include <ferrule/operator.hpp>
#include <ferrule/operator_schema.hpp>

#include "arguments.hpp"
#include "registration.hpp"

namespace ferrule::python {
namespace {

/// A type's code and a rank.
using Kind = std::optional<std::pair<int32_t, int32_t>>;

nb::tuple declare(const OperatorSchema& schema, const Fields& fields, const std::vector<Kind>& inputs) {
  std::vector<InputKind> kinds;
  kinds.reserve(inputs.size());
  for (const Kind& input : inputs)
    kinds.push_back(input ? InputKind{true, fromOnnx(input->first), input->second} : InputKind());
  const Declaration declared = withoutGil([&] { return Operator(schema.creator, fields).declare(kinds); });
  nb::list formulas;
  nb::list outputs;
  nb::list requirements;
  for (const auto& [op, a, b, c, value] : declared.formulas) formulas.append(nb::make_tuple(op, a, b, c, value));
  for (const auto& [type, dims] : declared.outputs) outputs.append(nb::make_tuple(static_cast<int32_t>(type), dims));
  for (const auto& [condition, message] : declared.requirements)
    requirements.append(nb::make_tuple(condition, message));
  return nb::make_tuple(formulas, outputs, requirements);
}

nb::list inputsOf(const OperatorSchema& schema) {
  nb::list inputs;
  for (const OperatorSchema::Input& input : schema.inputs) {
    const char* scalar = input.scalarType == DataType::kNone ? "" : isFloat(input.scalarType) ? "float" : "int";
    inputs.append(nb::make_tuple(input.name, input.optional, scalar));
  }
  return inputs;
}

nb::list fieldsOf(const OperatorSchema& schema) {
  nb::list fields;
  for (const FieldSpec& spec : schema.creator->fields) {
    fields.append(nb::make_tuple(spec.name, spec.required, typeNameOf(spec.value), spec.value));
  }
  return fields;
}

std::vector<OperatorSchema> schemas(const RuntimeOptions& options) {
  PluginRegistry registry;
  for (const auto& path : options.plugins) registry.loadLibraryOrThrow(path);
  return hostedOperators(registry);
}

}  // namespace
}  // namespace ferrule::python

NB_MODULE(_hosts, module) {
  using namespace ferrule;
  using namespace ferrule::python;
  nb::module_::import_("ferrule._core");
  nb::set_leak_warnings(false);  // PyTorch keeps its kernels, and their schemas, past the end of the interpreter.
  nb::class_<OperatorSchema>(module, "Schema")
      .def_prop_ro("domain", [](const OperatorSchema& schema) { return schema.creator->nameSpace; })
      .def_prop_ro("name", [](const OperatorSchema& schema) { return schema.creator->name; })
      .def_prop_ro("version", [](const OperatorSchema& schema) { return schema.creator->version; })
      .def_prop_ro("library", [](const OperatorSchema& schema) { return schema.creator->library; })
      .def_prop_ro("identity",
                   [](const OperatorSchema& schema) { return reinterpret_cast<uintptr_t>(schema.creator->abi); })
      .def_prop_ro("inputs", inputsOf)
      .def_prop_ro("fields", fieldsOf)
      .def_ro("output_count", &OperatorSchema::outputCount)
      .def("declare", declare);
  module.def("schemas", schemas, nb::call_guard<GilReleased>());
  module.def("implement", pytorch::implement);
  module.def("refuse_gradients", pytorch::refuseGradients);
}
