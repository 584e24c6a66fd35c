/// ferrule._builder: what needs libonnx or the report writer, so that those are loaded only when they are used.
#include <nanobind/stl/array.h>
#include <ferrule/builder.hpp>
#include <ferrule/onnx.hpp>
#include <ferrule/source_export.hpp>
#include <ferrule/survey.hpp>

#include "arguments.hpp"
#include "bindings.hpp"
#include "ctrl_c.hpp"

namespace ferrule::python {

/// A process has one handler, which is `_core`'s.
Interrupter* ctrlC() {
  const nb::capsule own(nb::module_::import_("ferrule._core").attr("_ctrl_c"));
  return reinterpret_cast<decltype(&ctrlC)>(own.data())();
}

namespace {

using Ranges = std::map<std::string, std::array<std::vector<int64_t>, 3>>;

/// Calls `use`, without the GIL, with a file's bytes or its path.
template <class Use>
auto withSource(nb::handle source, const Use& use) {
  if (nb::isinstance<nb::bytes>(source))
    return interruptibly([&, bytes = viewOf(nb::borrow<nb::bytes>(source))] { return use(bytes); });
  return interruptibly([&, path = nb::cast<std::filesystem::path>(source)] { return use(path); });
}

Engine buildEngine(nb::handle model, const RuntimeOptions& runtime, const std::vector<Target>& targets,
                   const Ranges& shapes, bool fallback, bool embedPlugins, bool progress, bool optimize) {
  BuildOptions options{runtime, targets, {}, fallback, embedPlugins, progress ? printProgress : nullptr, optimize};
  for (const auto& [name, range] : shapes) options.shapes[name] = {Shape(range[0]), Shape(range[1]), Shape(range[2])};
  return withSource(model, [&](const auto& source) { return build(source, options); });
}

template <class Make>
nb::bytes modelBytes(const Make& make) {
  const onnx::Model model = withoutGil(make);
  return nb::bytes(model.data(), model.size());
}

}  // namespace
}  // namespace ferrule::python

NB_MODULE(_builder, module) {
  using namespace ferrule;
  using namespace ferrule::python;
  bindDefinitions(module);
  bindTargets(module);
  module.def("build", buildEngine);
  module.def("export_sources", [](nb::handle engine, const std::filesystem::path& folder, const std::string& name,
                                  const std::string& target, const RuntimeOptions& runtime, bool allowCode) {
    return withSource(engine, [&](const auto& source) {
      return toJson(exportSources(source, folder, {name, target, runtime, allowCode}));
    });
  });
  module.def("survey", [](int format, const std::string& scheme, bool measure) {
    return withoutGil([&] { return transport::survey(static_cast<transport::SurveyFormat>(format), scheme, measure); });
  });
  module.def("read", [](const std::filesystem::path& path) { return modelBytes([&] { return onnx::read(path); }); });
  module.def("add_letterbox", [](const nb::bytes& model, const std::string& input, const std::string& image,
                                 const Fields& fields) {
    return modelBytes([&, view = viewOf(model)] { return onnx::addLetterbox(view, {input, image, fields}); });
  });
  module.def(
      "add_nms",
      [](const nb::bytes& model, const std::string& boxes, const std::string& scores, float score, float iou,
         int64_t most, std::optional<int64_t> background, bool centered, bool normalized, bool classesFirst) {
        const onnx::NmsOptions options{boxes, scores, score, iou, most, background, centered, normalized, classesFirst};
        return modelBytes([&, view = viewOf(model)] { return onnx::addNms(view, options); });
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(),
      nb::arg());
}
