/// The global plugin registry, for ferrule/registry.py.
#include <ferrule/registry.hpp>

#include "arguments.hpp"
#include "bindings.hpp"

namespace ferrule::python {
namespace {

nb::tuple describe(const Creator& creator) {
  nb::list fields;
  for (const FieldSpec& spec : creator.fields)
    fields.append(
        nb::make_tuple(strOf(spec.name), typeNameOf(spec.value), spec.required ? nb::none() : nb::cast(spec.value)));
  return nb::make_tuple(strOf(creator.nameSpace), strOf(creator.name), strOf(creator.version),
                        creator.kind == CreatorKind::kOperator ? "operator" : "delegate", strOf(creator.library),
                        fields);
}

}  // namespace

void bindPlugins(nb::module_& module) {
  module.def("creators", [] {
    nb::list all;
    for (const CreatorHandle& creator : PluginRegistry::global().getAllCreators()) all.append(describe(*creator));
    return all;
  });
  module.def("get_creator", [](const std::string& name, const std::string& version, const std::string& nameSpace) {
    const CreatorHandle found = PluginRegistry::global().findCreator(name, version, nameSpace);
    return found ? nb::object(describe(*found)) : nb::none();
  });
  module.def("load_library", [](const std::filesystem::path& path) {
    return withoutGil([&] { return reinterpret_cast<uintptr_t>(PluginRegistry::global().loadLibraryOrThrow(path)); });
  });
  module.def("deregister_library", [](uintptr_t handle) {
    withoutGil([&] { PluginRegistry::global().deregisterLibrary(pointerOf(handle)); });
  });
}

}  // namespace ferrule::python
