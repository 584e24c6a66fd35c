#include "architecture.hpp"

#include <elf.h>

#include <charconv>
#include <cstring>

namespace ferrule::cuda {
namespace {

struct Capability {
  int number = 0;  ///< 0 for what is no architecture.
  char suffix = 0;
};

constexpr Capability kOldest{75};

Capability parse(std::string_view text) {
  Capability parsed;
  if (text.empty()) return kOldest;
  if (!text.starts_with("sm_")) return parsed;
  const char* rest = std::from_chars(text.data() + 3, text.data() + text.size(), parsed.number).ptr;
  if (rest != text.data() + text.size()) parsed.suffix = *rest;
  return parsed;
}

bool isInFamily(int device, int built) {
  return device >= built && device / 10 == built / 10;
}

/// A cubin is an ELF file, with its GPU in the flags: in their second byte from version 8 of its ABI on.
bool loadsCubin(int device, const void* cubin, size_t size) {
  Elf64_Ehdr header{};
  if (size >= sizeof header) std::memcpy(&header, cubin, sizeof header);
  if (header.e_machine != EM_CUDA) return true;  // A fat binary, which the driver judges.
  return isInFamily(device, static_cast<int>(header.e_flags >> (header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xFF));
}

}  // namespace

bool canRun(std::string_view architecture, std::string_view builtFor) {
  const int device = parse(architecture).number;
  const auto [built, suffix] = parse(builtFor);
  return built != 0 && (suffix == 'a' ? device == built : suffix == 'f' ? isInFamily(device, built) : device >= built);
}

bool canLoad(const FerruleModule& module, std::string_view architecture) {
  const int device = parse(architecture).number;
  if (module.source != nullptr) return device >= kOldest.number;
  if (module.cubin != nullptr && loadsCubin(device, module.cubin, module.cubinSize)) return true;
  const std::string_view ptx = module.ptx != nullptr ? module.ptx : "";
  const size_t directive = ptx.find(".target sm_");
  return directive != std::string_view::npos ? canRun(architecture, ptx.substr(ptx.find("sm_", directive)))
                                             : !ptx.empty();
}

}  // namespace ferrule::cuda
