#include "registration.hpp"

#include <array>
#include <utility>

#include "kernel.hpp"
#include "shim.hpp"

namespace ferrule::pytorch {
namespace {

constexpr size_t kMostKernels = 512;
std::array<Kernel*, kMostKernels> kernels;
size_t kernelCount = 0;

/// PyTorch passes a kernel nothing but its arguments, so each has a function of its own.
template <size_t Index>
void enter(Value* stack, uint64_t /*argumentCount*/, uint64_t /*resultCount*/) {
  kernels[Index]->call(stack);
}

constexpr auto kEntries = []<size_t... Index>(std::index_sequence<Index...>) {
  return std::array<BoxedKernel, kMostKernels>{enter<Index>...};
}(std::make_index_sequence<kMostKernels>());

LibraryObject* openLibrary(const std::string& nameSpace, const char* dispatchKey) {
  LibraryObject* library = nullptr;
  check(Shim::get().openLibrary(nameSpace.c_str(), dispatchKey, "ferrule", 0, &library), "open a library");
  return library;
}

/// Room for a torch::CppFunction, several times over. Having a destructor, it is returned in memory, as that is.
struct CppFunction {
  static constexpr const char* kDestructor = "_ZN5torch11CppFunctionD1Ev";

  CppFunction(const CppFunction&) = delete;
  CppFunction& operator=(const CppFunction&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): the symbol is found before any CppFunction is made.
  ~CppFunction() { reinterpret_cast<void (*)(CppFunction*)>(Shim::get().library.find(kDestructor))(this); }

  alignas(std::max_align_t) std::array<std::byte, 1024> room;
};

}  // namespace

void implement(const std::string& nameSpace, const std::string& name, const OperatorSchema& schema, bool takesNumbers) {
  if (kernelCount == kMostKernels) {
    throw Error(ErrorCode::kInvalidArgument, "a process can give PyTorch at most 512 operators and overloads");
  }
  kernels[kernelCount] = new Kernel(schema, takesNumbers);
  check(Shim::get().implement(openLibrary(nameSpace, "CompositeExplicitAutograd"), name.c_str(),
                              kEntries[kernelCount++], kStableVersion),
        "register a kernel");
}

bool refuseGradients(const std::string& nameSpace, const std::string& name) {
  const SharedObject& library = Shim::get().library;
  // torch::autograd::autogradNotImplementedFallback(), and torch::Library::_impl(name, function, REGISTER).
  const auto make =
      reinterpret_cast<CppFunction (*)()>(library.find("_ZN5torch8autograd30autogradNotImplementedFallbackEv"));
  const auto add = reinterpret_cast<void* (*)(LibraryObject*, const char*, CppFunction&&, int)>(
      library.find("_ZNR5torch7Library5_implEPKcONS_11CppFunctionENS_17_RegisterOrVerifyE"));
  if (make == nullptr || add == nullptr || library.find(CppFunction::kDestructor) == nullptr) return false;
  add(openLibrary(nameSpace, "Autograd"), name.c_str(), make(), 0);
  return true;
}

}  // namespace ferrule::pytorch
