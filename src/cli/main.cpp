#include <CLI/CLI.hpp>
#include <ferrule/log.hpp>
#include <ferrule/survey.hpp>
#include <ferrule/transport.hpp>

#include <charconv>
#include <cstdio>
#include <cstdlib>

#include "cli/commands.hpp"

namespace {

using namespace ferrule;

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

Shape parseShape(const std::string& text) {
  std::vector<int64_t> dims;
  for (const std::string& part : CLI::detail::split(text, 'x')) {
    const auto [stop, error] = std::from_chars(part.data(), part.data() + part.size(), dims.emplace_back());
    if (error != std::errc() || stop != part.data() + part.size() || dims.back() < 0 || dims.size() > kMaxRank) {
      throw CLI::ValidationError("--shape", "\"" + text + "\" is not like 1x3x640x640");
    }
  }
  return Shape(dims);
}

void addShape(std::map<std::string, ShapeRange>& shapes, const std::string& argument) {
  const size_t equals = argument.rfind('=');
  const auto parts = CLI::detail::split(argument.substr(equals + 1), ',');
  if (equals == std::string::npos || (parts.size() != 1 && parts.size() != 3)) {
    throw CLI::ValidationError("--shape", "expected NAME=SHAPE or NAME=LEAST,TYPICAL,MOST, not \"" + argument + "\"");
  }
  const ShapeRange range{parseShape(parts.front()), parseShape(parts[parts.size() / 2]), parseShape(parts.back())};
  if (!shapes.emplace(argument.substr(0, equals), range).second)
    throw CLI::ValidationError("--shape", "an input is named twice");
}

void addInput(cli::RunCommand& command, const std::string& argument) {
  const size_t equals = argument.find('=');
  if (equals == std::string::npos)
    throw CLI::ValidationError("--input", "expected NAME=FILE, not \"" + argument + "\"");
  for (const auto& [name, file] : command.inputs) {
    if (name == argument.substr(0, equals)) throw CLI::ValidationError("--input", "\"" + name + "\" is given twice");
  }
  command.inputs.emplace_back(argument.substr(0, equals), argument.substr(equals + 1));
}

/// An option that takes one value each time that it is given, whatever characters that value has.
template <class Add>
void addRepeated(CLI::App& app, const char* name, const char* form, const char* help, Add add) {
  app.add_option_function<std::string>(name, add, help)->type_name(form)->trigger_on_parse();
}

void addPath(CLI::App& app, const char* name, std::filesystem::path& path, const char* help, bool required = false) {
  app.add_option_function<std::string>(
         name, [&path](const std::string& text) { path = text; }, help)
      ->type_name("PATH")
      ->required(required);
}

void addPluginOption(CLI::App& app, RuntimeOptions& options) {
  addRepeated(app, "--plugin", "LIB", "A plugin library; may be repeated",
              [&options](const std::string& path) { options.plugins.emplace_back(path); });
}

void addRuntimeOptions(CLI::App& app, RuntimeOptions& options) {
  addPluginOption(app, options);
  app.add_option("--threads", options.threads, "CPU threads (default: every core)")->check(CLI::Range(1, 1024));
  addPath(app, "--onnxruntime", options.onnxruntime, "Another ONNX Runtime library than the packaged one");
}

void addRunOptions(CLI::App& app, cli::RunCommand& run) {
  addPath(app, "file", run.file, "The engine or the model", true);
  addRepeated(app, "--input", "NAME=FILE", "An input, from a .npy, .pb, JPEG or PNG file; may be repeated",
              [&run](const std::string& argument) { addInput(run, argument); });
  app.add_option("--device", run.options.device, "A device URI, such as opencl://0-0")->type_name("URI");
  addRuntimeOptions(app, run.options.runtime);
  app.add_flag("--allow-code", run.options.allowCode, "Trust the libraries and kernels in the engine");
}

/// The Python package's launcher names the libraries that other packages offer here.
void loadOfferedPlugins() {
  const char* paths = std::getenv("FERRULE_PLUGINS");
  for (const std::string& path : CLI::detail::split(paths != nullptr ? paths : "", ':')) {
    try {
      if (!path.empty()) PluginRegistry::global().loadLibraryOrThrow(path);
    } catch (const Error& error) {
      log(LogLevel::kWarning, error.what());
    }
  }
}

int runCommand(int argc, char** argv) {
  CLI::App app("Builds, runs and inspects inference engines with custom operators.", "ferrule");
  app.set_version_flag("--version", FERRULE_VERSION);
  app.add_flag_callback(
         "--prefix", [] { throw CLI::CallForVersion(installationPrefix(), 0); },
         "Print the folder that Ferrule is installed in, and exit")
      ->trigger_on_parse();
  app.require_subcommand(1);
  bool asJson = false;
  const auto addCommand = [&](const char* name, const char* help, const std::function<void()>& action) -> CLI::App& {
    CLI::App& command = *app.add_subcommand(name, help)->final_callback(action);
    command.add_flag("--json", asJson, "Report in JSON");
    return command;
  };

  cli::BuildCommand build;
  CLI::App& building = addCommand("build", "Build an engine from an ONNX model", [&] {
    if (build.targets.empty()) build.targets = {"host"};
    cli::build(build, asJson);
  });
  addPath(building, "model", build.model, "The ONNX model", true);
  addPath(building, "-o,--output", build.output, "The engine file to write", true);
  addRepeated(building, "--target", "TARGET",
              "\"host\" (the default), a tag, a kind, a device URI or a config in JSON; may be repeated",
              [&](const std::string& target) { build.targets.push_back(target); });
  addRepeated(building, "--shape", "NAME=SHAPE", "An input's shape (1x3x640x640), or its LEAST,TYPICAL,MOST shapes",
              [&](const std::string& argument) { addShape(build.options.shapes, argument); });
  addRuntimeOptions(building, build.options.runtime);
  building.add_flag("--embed-plugins", build.options.embedPlugins, "Put the plugin libraries into the engine");
  building.add_flag_callback(
      "--no-fallback", [&] { build.options.fallback = false; }, "Fail on a node that no operator takes");
  building.add_flag_callback(
      "--no-optimize", [&] { build.options.optimize = false; }, "Build the model as it is written, to find a fault");

  cli::RunCommand run;
  CLI::App& running = addCommand("run", "Run an engine or an ONNX model", [&] { cli::run(run, asJson); });
  addRunOptions(running, run);
  addPath(running, "--output", run.output, "A folder to write each output to, as NAME.npy");

  cli::BenchCommand bench;
  CLI::App& timing =
      addCommand("bench", "Time an engine or an ONNX model, and each of its steps", [&] { cli::bench(bench, asJson); });
  addRunOptions(timing, bench);
  addRepeated(timing, "--shape", "NAME=SHAPE", "The shape of a generated input (default: the typical one)",
              [&](const std::string& argument) { addShape(bench.shapes, argument); });
  timing.add_option("--seconds", bench.seconds, "How long to time it (default: 1)")->check([](const std::string& text) {
    return std::strtod(text.c_str(), nullptr) >= 0 ? "" : "it must be 0 or more";
  });
  timing.add_option("--runs", bench.runs, "Time this many runs")
      ->check(CLI::Range(1, 10'000'000))
      ->excludes("--seconds");
  addPath(timing, "--trace", bench.trace, "Write the steps to a JSON file that Perfetto opens");

  std::filesystem::path engine;
  addPath(addCommand("inspect", "Show what an engine holds", [&] { cli::inspect(engine, asJson); }), "engine", engine,
          "The engine file", true);

  std::filesystem::path folder;
  ExportOptions exported;
  CLI::App& exporting = addCommand("export", "Turn an engine into freestanding C and C++ sources",
                                   [&] { cli::exportSources(engine, folder, exported, asJson); });
  addPath(exporting, "engine", engine, "The engine file", true);
  addPath(exporting, "-o,--output", folder, "The folder to write to", true);
  exporting.add_option("--name", exported.name, "What its files and functions start with (default: model)");
  exporting.add_option("--target", exported.target,
                       "Which of the engine's targets (default: the first freestanding one)");
  addPluginOption(exporting, exported.runtime);
  exporting.add_flag("--allow-code", exported.allowCode, "Trust the kernels in the engine, and export those");

  std::string target;
  bool detect = false;
  CLI::App& showing =
      addCommand("targets", "List the target tags, or show one target", [&] { cli::targets(target, detect, asJson); });
  showing.add_option("target", target, "A tag, \"host\", a device URI, a kind or a config in JSON");
  showing.add_flag("--detect", detect, "Show this machine's devices as targets")->excludes("target");
  for (CLI::App* command : {&building, &showing}) {
    addRepeated(*command, "--tags", "FILE", "A JSON file of your own target tags; may be repeated",
                [](const std::string& path) { TargetTagRegistry::global()->addTagsFromFile(path, true); });
  }

  std::vector<std::filesystem::path> libraries;
  addCommand("plugins", "List the standard operators and delegates, or those of some libraries",
             [&] { cli::plugins(libraries, asJson); })
      .add_option("libraries", libraries, "Plugin libraries")
      ->type_name("LIB");

  addPath(addCommand("new", "Write a working plugin project", [&] { cli::newPlugin(folder, asJson); }), "folder",
          folder, "A new folder, whose name becomes the operator's domain", true);

  std::filesystem::path library;
  std::vector<std::string> flags;
  CLI::App& compiling = addCommand("compile", "Build a plugin library from a folder's sources and kernels",
                                   [&] { cli::compile(folder, library, flags, asJson); });
  addPath(compiling, "folder", folder, "The project", true);
  addPath(compiling, "-o,--output", library, "The library to write", true);
  addRepeated(compiling, "--flag", "FLAG", "For the compiler and the linker, as --flag=-lfoo; may be repeated",
              [&](const std::string& flag) { flags.push_back(flag); });

  CheckOptions checked;
  CLI::App& checking = addCommand("check", "Run a library's operators on every device and tactic, and look for faults",
                                  [&] { cli::check(library, checked, asJson); });
  addPath(checking, "library", library, "The plugin library", true);
  addPath(checking, "--cases", checked.cases, "A JSON file of your own inputs and expected outputs");
  addRepeated(checking, "--device", "URI", "Only this device; may be repeated",
              [&](const std::string& uri) { checked.devices.push_back(uri); });

  std::string scheme;
  bool asDot = false;
  bool measure = false;
  CLI::App& listing = addCommand("transports", "Show the devices, who can use them, and the paths between them", [&] {
    using enum transport::SurveyFormat;
    std::fputs(transport::survey(asJson ? kJson : asDot ? kDot : kTable, scheme, measure).c_str(), stdout);
  });
  listing.add_option("scheme", scheme, "Only this scheme, such as opencl");
  listing.add_flag("--dot", asDot, "Draw a graph for Graphviz")->excludes("--json");
  listing.add_flag("--measure", measure, "Time each path");
  addRepeated(listing, "--plugin", "LIB", "A plugin library whose operators to show too",
              [](const std::string& path) { PluginRegistry::global().loadLibraryOrThrow(path); });
  for (CLI::App* command : {&building, &running, &timing, &listing, &showing, &checking}) {
    addRepeated(*command, "--transport", "LIB", "A transport's library; may be repeated",
                [](const std::string& path) { transport::loadTransportPlugin(path); });
  }

  loadOfferedPlugins();
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }
  if (std::fflush(stdout) != 0) throw Error(ErrorCode::kIo, "cannot write the report");
  return 0;
}

}  // namespace

int main(int argc, char** argv) try { return runCommand(argc, argv); } catch (const std::bad_alloc&) {
  std::fputs("ferrule: out of memory\n", stderr);
  return kFailure;
} catch (const std::exception& error) {
  std::fprintf(stderr, "ferrule: %s\n", error.what());
  return kFailure;
} catch (...) {
  std::fputs("ferrule: a plugin threw an exception that is no std::exception\n", stderr);
  return kFailure;
}
