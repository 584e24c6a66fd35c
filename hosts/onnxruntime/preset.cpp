/// A custom-operator library whose path alone says which plugins it has. It is copied for each set, and reads the file
/// PATH.settings: the real library's path, 0 or 1 for `replaceStandard`, and the plugins' paths, each ending in a NUL.
#include <dlfcn.h>

#include <fstream>
#include <string>
#include <vector>

#include "library.hpp"

namespace {

std::string settingsPath() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&settingsPath), &self);
  return std::string(self.dli_fname) + ".settings";
}

}  // namespace

OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base) {
  const auto fail = [&](const std::string& why) { return base->GetApi(1)->CreateStatus(ORT_FAIL, why.c_str()); };
  std::ifstream file(settingsPath());
  std::vector<std::string> settings;
  for (std::string each; std::getline(file, each, '\0');) settings.push_back(each);
  if (settings.size() < 2) return fail("cannot read " + settingsPath());

  void* library = dlopen(settings[0].c_str(), RTLD_NOW | RTLD_LOCAL);
  void* function = library != nullptr ? dlsym(library, "ferruleRegisterCustomOps") : nullptr;
  if (function == nullptr) return fail(dlerror());
  std::vector<const char*> plugins;
  for (size_t i = 2; i < settings.size(); ++i) plugins.push_back(settings[i].c_str());
  return reinterpret_cast<decltype(&ferruleRegisterCustomOps)>(function)(options, base, plugins.data(), plugins.size(),
                                                                         settings[1] == "1" ? 1 : 0);
}
