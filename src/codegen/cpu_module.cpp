#include "codegen/cpu_module.hpp"

#include <fmt/format.h>

#include "codegen/c_text.hpp"

namespace ferrule::detail {

std::string cpuSourceOf(const transport::KernelCode& code, const KernelNames& kernels, const std::string& symbol) {
  std::vector<std::string> names;
  std::string absent;
  std::string functions;
  for (const auto& [name, hasBarrier] : kernels) {
    names.push_back(name);
    absent += fmt::format("[[maybe_unused]] constexpr decltype(nullptr) {} = nullptr;\n", name);
    functions += fmt::format("    FerruleKernel<source::{}, {}>::kFunction,\n", name, hasBarrier);
  }
  return fmt::format(R"(#include "ferrule/kernel_cpu.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

namespace ferrule_kernels {{
namespace {{
namespace source {{
{source}
#line 1 "the registry of the kernels"
// These stand for the kernels that an #if has left out.
namespace ferrule_absent {{
{absent}}}
using namespace ferrule_absent;
}}

const TVMBackendPackedCFunc ferruleFunctions[] = {{
{functions}    nullptr}};
}}
}}

extern "C" const TVMFuncRegistry {symbol} = {{{names}, ferrule_kernels::ferruleFunctions}};
)",
                     fmt::arg("source", transport::withLineMark(code)), fmt::arg("absent", absent),
                     fmt::arg("functions", functions), fmt::arg("symbol", symbol),
                     fmt::arg("names", registryNames(names)));
}

const std::vector<std::string>& cpuKernelFlags() {
  static const std::vector<std::string> kFlags{
      "-std=c++17",      "-fno-exceptions",    "-fno-rtti",         "-fno-strict-aliasing",
      "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off", "-w"};
  return kFlags;
}

std::map<std::filesystem::path, std::string> cpuKernelHeaders() {
  // clang-format off
  return {
      {"ferrule/cpu_launch.h",
#include "cpu_launch.h.inc"
      }, {"ferrule/func_registry.h",
#include "func_registry.h.inc"
      }, {"ferrule/kernel.h",
#include "kernel.h.inc"
      }, {"ferrule/kernel_cpu.h",
#include "kernel_cpu.h.inc"
      }, {"ferrule/name_scan.h",
#include "name_scan.h.inc"
      }};
  // clang-format on
}

}  // namespace ferrule::detail
