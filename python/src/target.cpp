/// Targets for ferrule/target.py. Configs pass as JSON.
#include <ferrule/target.hpp>

#include "arguments.hpp"
#include "bindings.hpp"

namespace ferrule::python {

void bindTargets(nb::module_& module) {
  const auto tags = &TargetTagRegistry::global;
  nb::class_<Target>(module, "Target")
      .def(nb::init<const std::string&>())
      .def_prop_ro("name", &Target::name)
      .def_prop_ro("json", [](const Target& target) { return toJson(target.config()); });
  module.def("get_tag", [tags](const std::string& name) { return tags()->get(name); });
  module.def("get_tag_config", [tags](const std::string& name) {
    const auto config = tags()->getConfig(name);
    return config ? std::optional(toJson(*config)) : std::nullopt;
  });
  module.def("list_tags", [tags] { return tags()->listTags(); });
  module.def("add_tag", [tags](const std::string& name, const std::string& config, bool override) {
    return tags()->addTag(name, configFromJson(config), override);
  });
  module.def("add_tags_from_file",
             [tags](const std::filesystem::path& path, bool override) { tags()->addTagsFromFile(path, override); });
}

}  // namespace ferrule::python
