#include <fmt/ranges.h>
#include <ferrule/target.hpp>
#include <ferrule/transport.hpp>

#include "cli/commands.hpp"
#include "cli/report.hpp"

namespace ferrule::cli {
namespace {

void show(const Target& target) {
  fmt::println("{}", target.name());
  const Json config = jsonOf(target.config());
  for (const auto& [key, value] : config.items()) {
    fmt::println("  {}: {}", key, value.is_string() ? value.get<std::string>() : value.dump());
  }
}

void list(const std::map<std::string, Target>& targets) {
  for (const auto& [name, target] : targets) {
    const std::string architecture = target.text("arch") + target.text(target.text("mcpu").empty() ? "model" : "mcpu");
    fmt::println("{:<29} {:<7} {:<22} {}", name, target.kind(), architecture, target.text("description"));
  }
}

std::map<std::string, Target> detectAll() {
  std::map<std::string, Target> found;
  for (const char* scheme : {"cpu", "cuda", "opencl"}) {
    for (const auto& device : transport::getTransportsForScheme(scheme))
      found.emplace(device.uri, Target::detect(device.uri));
  }
  return found;
}

}  // namespace

void targets(const std::string& target, bool detect, bool asJson) {
  if (!target.empty()) return asJson ? printJson(jsonOf(Target(target).config())) : show(target);
  const auto all = detect ? detectAll() : TargetTagRegistry::global()->listTags();
  if (!asJson && !detect) return list(all);
  Json report = Json::object();
  for (const auto& [name, each] : all) {
    report[name] = jsonOf(each.config());
    if (!asJson) show(each);
  }
  if (asJson) printJson(report);
}

void exportSources(const std::filesystem::path& engine, const std::filesystem::path& folder,
                   const ExportOptions& options, bool asJson) {
  const ExportReport report = ferrule::exportSources(engine, folder, options);
  if (asJson) return printJson(Json::parse(ferrule::toJson(report)));
  fmt::println("wrote {} for {}: {}", folder.string(), report.target, fmt::join(report.files, ", "));
  fmt::println("flash: {} bytes ({} of weights; {})", report.flashBytes(), report.weightBytes,
               report.codeBytes ? fmt::format("{} of code", *report.codeBytes)
                                : "the code is not counted, since " + report.whyNotCompiled);
  fmt::println("RAM:   {} bytes ({} of arena, {} of other variables, {} of your inputs and outputs), and the stack",
               report.ramBytes(), report.arenaBytes, report.variableBytes, report.inputOutputBytes);
}

}  // namespace ferrule::cli
