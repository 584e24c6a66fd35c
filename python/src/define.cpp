/// The operators of ferrule/define.py, as creators of the plugin ABI. Expressions pass as their ids.
#include <nanobind/stl/array.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/tuple.h>
#include <ferrule/authoring.hpp>
#include <ferrule/log.hpp>
#include <ferrule/registry.hpp>
#include <ferrule/status.hpp>

#include <deque>

#include "arguments.hpp"
#include "bindings.hpp"

namespace ferrule::python {
namespace {

struct Module {
  std::shared_ptr<const FerruleModule> abi;
};

/// The Python function is called with one of these, and may keep it. It is closed when the call ends.
class Definition {
 public:
  Definition(FerruleDefinition* abi, std::vector<std::shared_ptr<const FerruleModule>>& modules)
      : abi_(abi), modules_(modules) {}

  void close() { abi_ = nullptr; }

  std::tuple<int32_t, bool> constant(int64_t value) { return describe(abi().pool->constant(abi().pool, value)); }

  std::tuple<int32_t, bool> apply(int32_t op, const std::vector<int32_t>& operands) {
    const auto all = exprs(operands);
    return describe(abi().pool->apply(abi().pool, op, all.at(0), all.at(1), all.size() > 2 ? all[2] : nullptr));
  }

  int64_t valueOf(int32_t constant) const { return exprs_.at(constant)->value; }
  int32_t size(int32_t bound) { return idOf(abi().size(abi_, exprs_.at(bound))); }
  void require(int32_t condition, const std::string& message) {
    throwStatus(abi().require(abi_, exprs_.at(condition), message.c_str()));
  }
  int32_t fault(const std::string& message) { return abi().fault(abi_, message.c_str()); }

  /// Its type, and its dimensions or an integer scalar's value.
  std::tuple<int32_t, std::vector<int32_t>> input(const std::string& name, uint64_t types, int32_t rank,
                                                  int32_t flags) {
    const FerruleInputSpec spec{name.c_str(), types, rank, flags, 0};
    FerruleInput& input = inputs_.emplace_back();
    throwStatus(abi().input(abi_, &spec, &input));
    std::vector<int32_t> ids;
    for (const FerruleExpr* dim : std::span(input.shape, input.rank)) ids.push_back(idOf(dim));
    if (input.value != nullptr) ids.push_back(idOf(input.value));
    return {input.type, ids};
  }

  void output(const std::string& name, int32_t type, const std::vector<int32_t>& dims, int32_t alias) {
    const auto shape = exprs(dims);
    const FerruleOutputSpec spec{name.c_str(), type, static_cast<int32_t>(shape.size()), shape.data(),
                                 alias >= 0 ? &inputs_.at(alias) : nullptr};
    throwStatus(abi().output(abi_, &spec));
  }

  void tactic(const std::string& name, const std::string& scheme, const Module& module, int32_t workspace) {
    if (std::ranges::count(modules_, module.abi) == 0) modules_.push_back(module.abi);
    const FerruleTactic spec{name.c_str(), scheme.empty() ? nullptr : scheme.c_str(), nullptr, module.abi.get(),
                             exprs_.at(workspace)};
    throwStatus(abi().tactic(abi_, &spec));
  }

  /// An argument is its kind, its index or expression, and its float.
  void launch(const std::string& kernel, const std::array<int32_t, 7>& geometry,
              const std::vector<std::tuple<int32_t, int32_t, float>>& given) {
    const auto each = exprs({geometry.begin(), geometry.end()});
    const FerruleLaunchParams params{{each[0], each[1], each[2]}, {each[3], each[4], each[5]}, each[6]};
    std::vector<FerruleArg> args;
    args.reserve(given.size());
    for (const auto& [kind, index, real] : given)
      args.push_back(
          {kind, index, kind == FERRULE_ARG_INT32 || kind == FERRULE_ARG_INT64 ? exprs_.at(index) : nullptr, real});
    throwStatus(abi().launch(abi_, kernel.c_str(), &params, args.data(), args.size()));
  }

 private:
  FerruleDefinition& abi() const {
    if (abi_ == nullptr)
      throw Error(ErrorCode::kInvalidArgument, "a dimension is used outside the call of the operator that made it");
    return *abi_;
  }

  int32_t idOf(const FerruleExpr* expr) {
    if (expr == nullptr) throw Error(ErrorCode::kInvalidArgument, "an expression is invalid");
    exprs_[expr->id] = expr;
    return expr->id;
  }

  /// Its id, and whether it is a constant.
  std::tuple<int32_t, bool> describe(const FerruleExpr* expr) {
    const int32_t id = idOf(expr);
    return {id, expr->op == FERRULE_EXPR_CONSTANT};
  }

  std::vector<const FerruleExpr*> exprs(const std::vector<int32_t>& ids) const {
    abi();
    std::vector<const FerruleExpr*> found;
    found.reserve(ids.size());
    for (const int32_t id : ids) found.push_back(exprs_.at(id));
    return found;
  }

  FerruleDefinition* abi_;
  std::vector<std::shared_ptr<const FerruleModule>>& modules_;
  std::map<int32_t, const FerruleExpr*> exprs_;
  std::deque<FerruleInput> inputs_;
};

/// Never destroyed: engines and hosts may use it until the process ends. The GIL guards it.
struct PythonCreator : FerruleCreator {
  struct Instance {
    PythonCreator& creator;
    Fields fields;
  };

  static FerruleStatus create(const FerruleHost* host, const FerruleField* fields, void** instance) {
    return catchStatus([&] {
      auto& creator = static_cast<PythonCreator&>(const_cast<FerruleCreator&>(*host->creator));
      Fields values;
      for (const FerruleField& field : std::span(fields, creator.specs.size())) values[field.name] = fromAbi(field);
      *instance = new Instance{creator, values};
    });
  }

  static FerruleStatus define(const void* instance, FerruleDefinition* abi) {
    if (!nb::is_alive()) return "the Python interpreter that defined it has ended";
    const GilHeld locked;
    return catchStatus([&] {
      const auto& [creator, fields] = *static_cast<const Instance*>(instance);
      const std::shared_ptr<Definition> definition(new Definition(abi, creator.modules));
      const std::unique_ptr<Definition, void (*)(Definition*)> closer(definition.get(),
                                                                      [](Definition* open) { open->close(); });
      const nb::object refusal = creator.function(definition, fields);
      if (!refusal.is_none()) throw std::runtime_error(textOf(refusal));
    });
  }

  std::array<std::string, 3> names;
  std::string patterns;
  std::vector<FieldSpec> specs;
  std::vector<FerruleField> views;
  FerruleOperator table{};
  nb::object function;
  std::vector<std::shared_ptr<const FerruleModule>> modules;
};

/// It takes the place of an earlier one of Python's of that name and version, as when a notebook's cell is run again.
void registerOperator(const std::array<std::string, 3>& names,
                      const std::vector<std::tuple<std::string, FieldValue, int, bool>>& fields,
                      const nb::object& function, const std::string& patterns) {
  static auto& creators = *new std::deque<PythonCreator>;
  PythonCreator& creator = creators.emplace_back();
  creator.names = names;
  creator.function = function;
  creator.patterns = patterns;
  for (const auto& [name, value, type, required] : fields) {
    const std::array<FieldValue, 5> likes{int64_t{}, 0.0F, std::string(), std::vector<int64_t>(), std::vector<float>()};
    creator.specs.push_back({name, resolveFields({{name, likes.at(type)}}, {{name, value}})[0], required});
  }
  for (const FieldSpec& spec : creator.specs) creator.views.push_back(toAbi(spec, spec.value));
  creator.table = {
      creator.views.data(),    creator.views.size(),
      PythonCreator::create,   [](void* instance) { delete static_cast<PythonCreator::Instance*>(instance); },
      PythonCreator::define,   nullptr,
      creator.patterns.c_str()};
  const auto& [nameSpace, name, version] = creator.names;
  static_cast<FerruleCreator&>(creator) = {FERRULE_ABI_VERSION, nameSpace.c_str(), name.c_str(), version.c_str(),
                                           &creator.table};

  PluginRegistry& registry = PluginRegistry::global();
  const CreatorHandle earlier = registry.findCreator(name, version, nameSpace);
  if (earlier && earlier->abi->op != nullptr && earlier->abi->op->define == PythonCreator::define)
    registry.deregisterCreator(*earlier->abi);
  if (registry.registerCreator(creator, nameSpace.c_str())) return;
  throw Error(earlier ? ErrorCode::kAlreadyExists : ErrorCode::kInvalidArgument,
              qualifiedName(nameSpace, name) +
                  (earlier ? " is registered already, by " + earlier->library : " is no valid name"));
}

}  // namespace

void bindDefinitions(nb::module_& module) {
  nb::set_leak_warnings(false);  // An operator's function, and its kernels, outlive the interpreter.
  const nb::class_<Module> opaque(module, "Module");
  module.def("make_module", [](const std::string& name, const std::string& source, const std::string& ptx,
                               const nb::bytes& cubin, bool forCpu) {
    const transport::KernelCode code{name, source, ptx, {cubin.c_str(), cubin.size()}};
    return Module{withoutGil([&] { return makeModule(code, forCpu); })};
  });
  module.def("read_kernel_source", [](const std::filesystem::path& path) {
    const std::string text = readKernelSource(path);
    return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
  });
  nb::class_<Definition>(module, "Definition")
      .def("constant", &Definition::constant)
      .def("apply", &Definition::apply)
      .def("value_of", &Definition::valueOf)
      .def("size", &Definition::size)
      .def("require", &Definition::require)
      .def("fault", &Definition::fault)
      .def("input", &Definition::input)
      .def("output", &Definition::output)
      .def("tactic", &Definition::tactic)
      .def("launch", &Definition::launch);
  module.def("register_operator", registerOperator);
  module.def("check_operator", [](const std::array<std::string, 3>& names, const std::string& cases) {
    return withoutGil([&] {
      const OperatorCheck done =
          checkOperator(PluginRegistry::global().findCreator(names[1], names[2], names[0]), {cases});
      for (const std::string& each : done.untried) log(LogLevel::kWarning, done.name + ": not tried: " + each);
      return done.problems;
    });
  });
}

}  // namespace ferrule::python
