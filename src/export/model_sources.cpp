// Only `name`, numbers and the kernels' own source become code. Any other text of the model's is inside a comment.
#include "export/model_sources.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "codegen/c_text.hpp"

namespace ferrule::detail {
namespace {

using Place = StaticPlan::Place;
using Area = Place::Area;

std::string cTypeOf(DataType type) {
  if (type == DataType::kFloat32 || type == DataType::kFloat64) return type == DataType::kFloat32 ? "float" : "double";
  return fmt::format("{}int{}_t", toDLPack(type).code == kDLInt ? "" : "u", 8 * sizeOf(type));
}

std::string upper(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::toupper(c); });
  return text;
}

class ModelWriter {
 public:
  ModelWriter(const StaticPlan& plan, const std::string& name) : plan_(plan), name_(name) {
    std::vector<std::string> parameters;
    for (const bool isInput : {true, false}) {
      for (int index = 0; const TensorSpec& spec : isInput ? plan.inputs : plan.outputs) {
        const std::string parameter = fmt::format("{}{}", isInput ? "input" : "output", index++);
        const std::string type = (isInput ? "const " : "") + cTypeOf(spec.type) + "*";
        unpacked_.push_back(fmt::format("({})args[{}].v_handle", type, parameters.size()));
        parameters.push_back(fmt::format("{} {}", type, parameter));
        counts_ += fmt::format("#define {}_COUNT {} /* {}: {} {} */\n", upper(fmt::format("{}_{}", name, parameter)),
                               byteSizeOf(DataType::kUInt8, *spec.shape), cComment(spec.name), nameOf(spec.type),
                               toString(*spec.shape));
      }
    }
    signature_ = fmt::format("int {}_run({})", name, fmt::join(parameters, ", "));
    for (const StaticPlan::Step& step : plan.steps) addStep(step);
  }

  std::string header() const {
    return fmt::format(R"(/* Exported by Ferrule. */
#ifndef {guard}
#define {guard}

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* The elements of each tensor, which is dense and row-major. */
{counts}
/* Runs the model. The tensors must not overlap, and only one call may run at a time.
 * Gives 0, or the number of a fault that a kernel reported.{faults}
 */
{signature};

/* See ferrule/func_registry.h. Its function "run" takes the same pointers as handles. */
extern const struct TVMFuncRegistry {name}_registry;

#ifdef __cplusplus
}}
#endif

#endif
)",
                       fmt::arg("guard", upper(name_) + "_H_"), fmt::arg("counts", counts_),
                       fmt::arg("faults", faults_), fmt::arg("signature", signature_), fmt::arg("name", name_));
  }

  std::string source() const {
    std::string registries;
    for (const auto& [module, kernels] : plan_.kernels)
      registries += fmt::format("extern const TVMFuncRegistry {}_kernels{};\n", name_, module);
    return fmt::format(R"(/* Exported by Ferrule. */
#include "{name}.h"

#include "ferrule/cpu_launch.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the weights are little-endian"
#endif

extern const char {name}_weights[];
{registries}
static char arena[{arena}] __attribute__((aligned({alignment}), unused));

{signature} {{
  int64_t report[2] __attribute__((unused)) = {{0, 0}};
{body}  return 0;
}}

static int runPacked(TVMValue* args, int* typeCodes, int count, TVMValue* result, int* resultCode, void* resource) {{
  (void)typeCodes, (void)result, (void)resultCode, (void)resource;
  return count == {count} ? {name}_run({unpacked}) : -1;
}}

static const TVMBackendPackedCFunc functions[] = {{runPacked}};
const TVMFuncRegistry {name}_registry = {{{names}, functions}};
)",
                       fmt::arg("name", name_), fmt::arg("registries", registries),
                       fmt::arg("arena", std::max<int64_t>(plan_.arenaBytes, 1)),
                       fmt::arg("alignment", kStaticAlignment), fmt::arg("signature", signature_),
                       fmt::arg("body", body_), fmt::arg("count", unpacked_.size()),
                       fmt::arg("unpacked", fmt::join(unpacked_, ", ")),
                       fmt::arg("names", registryNames(std::vector<std::string>{"run"})));
  }

 private:
  std::string addressOf(const Place& place) const {
    if (place.area == Area::kInput) return fmt::format("(char*)input{} + {}", place.port, place.offset);
    if (place.area == Area::kOutput) return fmt::format("(char*)output{} + {}", place.port, place.offset);
    if (place.area == Area::kWeights) return fmt::format("(void*)({}_weights + {})", name_, place.offset);
    if (place.area == Area::kArena) return fmt::format("arena + {}", place.offset);
    return place.area == Area::kReport ? "report" : "0";
  }

  std::string valueOf(const Place& place) const { return "{.v_handle = " + addressOf(place) + "}"; }

  static std::string valueOf(int64_t integer) {
    return "{.v_int64 = " + (integer == INT64_MIN ? "INT64_MIN" : std::to_string(integer)) + "}";
  }

  static std::string valueOf(float real) {
    if (std::isfinite(real)) return fmt::format("{{.v_float64 = {:a}}}", double{real});
    return fmt::format("{{.v_float64 = {}}}", std::isnan(real) ? "__builtin_nan(\"\")"
                                              : real > 0       ? "__builtin_inf()"
                                                               : "-__builtin_inf()");
  }

  void addLaunch(const StaticPlan::Launch& launch) {
    std::vector<std::string> args;
    args.reserve(launch.args.size());
    for (const auto& arg : launch.args)
      args.push_back(std::visit([&](const auto& held) { return this->valueOf(held); }, arg));
    const auto& [grid, block, sharedBytes] = launch.geometry;
    const KernelNames& kernels = plan_.kernels.at(launch.module);
    body_ += fmt::format(R"(  {{
    TVMValue args[] = {{{}}};
    FerruleCpuLaunch launch = {{{{{}}}, {{{}}}, 0, {}, {}, {{0, 0, 0}}, 0, 0}};
    {}_kernels{}.funcs[{}](args, 0, {}, 0, 0, &launch); /* {} */
  }}
)",
                         fmt::join(args.empty() ? std::vector<std::string>{"{0}"} : args, ", "), fmt::join(grid, ", "),
                         fmt::join(block, ", "), uint64_t{grid[0]} * grid[1] * grid[2], addressOf(launch.sharedMem),
                         name_, launch.module, std::distance(kernels.begin(), kernels.find(launch.kernel)), args.size(),
                         cComment(launch.kernel));
  }

  void addStep(const StaticPlan::Step& step) {
    body_ += fmt::format("\n  /* {} */\n", cComment(step.label));
    for (const auto& [to, from, bytes] : step.copies)
      body_ += fmt::format("  __builtin_memcpy({}, {}, {});\n", addressOf(to), addressOf(from), bytes);
    for (const StaticPlan::Launch& launch : step.launches) addLaunch(launch);
    if (!step.faults.empty()) body_ += fmt::format("  if (report[0] != 0) return {} + (int)report[0];\n", faultCount_);
    for (const std::string& fault : step.faults)
      faults_ += fmt::format("\n *   {}: {}: {}", ++faultCount_, cComment(step.label), cComment(fault));
  }

  const StaticPlan& plan_;
  const std::string& name_;
  std::string signature_;
  std::string counts_;
  std::vector<std::string> unpacked_;
  std::string body_;
  std::string faults_;
  int faultCount_ = 0;
};

std::string makefile(const ProcessorTarget& processor, const std::vector<std::string>& objects,
                     const std::string& name) {
  return fmt::format(R"(# Exported by Ferrule. Builds lib{name}.a; link it with -lm.
CROSS = {prefix}
FLAGS = {target} {flags}

lib{name}.a: {objects}
	rm -f $@
	$(CROSS)ar rcs $@ $^

%.o: %.c
	$(CROSS)gcc $(FLAGS) -c $< -o $@

%.o: %.cpp
	$(CROSS)g++ $(FLAGS) {kernelFlags} -c $< -o $@
)",
                     fmt::arg("name", name), fmt::arg("prefix", processor.toolPrefix()),
                     fmt::arg("target", fmt::join(processor.flags(), " ")),
                     fmt::arg("flags", fmt::join(exportFlags(), " ")), fmt::arg("objects", fmt::join(objects, " ")),
                     fmt::arg("kernelFlags", fmt::join(cpuKernelFlags(), " ")));
}

}  // namespace

const std::vector<std::string>& exportFlags() {
  static const std::vector<std::string> kFlags{"-O2", "-ffunction-sections", "-fdata-sections"};
  return kFlags;
}

std::string weightsSource(const std::string& weights, const std::string& name) {
  return fmt::format(
      "/* Exported by Ferrule. */\nextern const char {0}_weights[];\nconst char {0}_weights[] "
      "__attribute__((aligned({1}))) =\n    {2};\n",
      name, kStaticAlignment, cLiteral(weights));
}

SourceFiles modelSources(const StaticPlan& plan, const format::TargetT& target, const ProcessorTarget& processor,
                         const std::string& name) {
  const ModelWriter writer(plan, name);
  SourceFiles files = cpuKernelHeaders();
  files[name + ".h"] = writer.header();
  files[name + ".c"] = writer.source();
  std::vector<std::string> objects{name + ".o", name + "_weights.o"};
  for (const auto& [index, kernels] : plan.kernels) {
    const std::string symbol = fmt::format("{}_kernels{}", name, index);
    const format::ModuleT& module = target.modules[index];
    files[symbol + ".cpp"] = "/* Exported by Ferrule. */\n#define FERRULE_PER_THREAD\n" +
                             cpuSourceOf({module.name, module.source}, kernels, symbol);
    objects.push_back(symbol + ".o");
  }
  files[name + ".mk"] = makefile(processor, objects, name);
  return files;
}

}  // namespace ferrule::detail
