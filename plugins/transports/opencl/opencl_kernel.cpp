#include "opencl_kernel.hpp"

#include <algorithm>

namespace ferrule::opencl {
namespace {

Owned<cl_kernel> createKernel(cl_program program, const std::string& name) {
  cl_int status = CL_SUCCESS;
  Owned<cl_kernel> kernel(api().clCreateKernel(program, name.c_str(), &status), api().clReleaseKernel);
  if (status == CL_INVALID_KERNEL_NAME) throw Error(ErrorCode::kPlugin, "the module has no such kernel");
  check(status, "clCreateKernel");
  return kernel;
}

cl_int build(cl_program program, cl_device_id device) {
  const auto floats = queryValue<cl_device_fp_config>(api().clGetDeviceInfo, device, CL_DEVICE_SINGLE_FP_CONFIG);
  std::string options = "-cl-std=CL1.2 -cl-kernel-arg-info -w";
  if ((floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0) options += " -cl-fp32-correctly-rounded-divide-sqrt";
  return api().clBuildProgram(program, 1, &device, options.c_str(), nullptr, nullptr);
}

Owned<cl_program> loadProgram(const transport::KernelCode& code, cl_context context, cl_device_id device,
                              const transport::TransportInfo& info) {
  if (!code.binary.empty() && code.architecture == info.architecture) {
    const size_t size = code.binary.size();
    const auto* bytes = reinterpret_cast<const unsigned char*>(code.binary.data());
    Owned<cl_program> program(api().clCreateProgramWithBinary(context, 1, &device, &size, &bytes, nullptr, nullptr),
                              api().clReleaseProgram);
    if (program && build(program.get(), device) == CL_SUCCESS) return program;
  }
  const std::string source = transport::withPrelude(code);
  const char* text = source.c_str();
  auto program = create("clCreateProgramWithSource", api().clReleaseProgram, api().clCreateProgramWithSource, context,
                        1, &text, nullptr);
  const cl_int status = build(program.get(), device);
  if (status == CL_BUILD_PROGRAM_FAILURE) {
    throw Error(ErrorCode::kCompilation,
                code.name + " does not compile for " + info.uri + ":\n" +
                    queryText(api().clGetProgramBuildInfo, program.get(), device, CL_PROGRAM_BUILD_LOG));
  }
  check(status, "clBuildProgram");
  return program;
}

}  // namespace

Kernel::Kernel(cl_program program, const std::string& name, cl_device_id device, const transport::LaunchLimits& limits)
    : kernel_(createKernel(program, name)),
      paramCount_(queryValue<cl_uint>(api().clGetKernelInfo, kernel_.get(), CL_KERNEL_NUM_ARGS)),
      limits_(limits) {
  const auto query = api().clGetKernelWorkGroupInfo;
  limits_.threadsPerBlock =
      static_cast<int64_t>(queryValue<size_t>(query, kernel_.get(), device, CL_KERNEL_WORK_GROUP_SIZE));
  limits_.sharedMem -=
      static_cast<int64_t>(queryValue<cl_ulong>(query, kernel_.get(), device, CL_KERNEL_LOCAL_MEM_SIZE));
}

void Kernel::checkArgs(std::span<const transport::KernelArg> args) const {
  // A program from a binary may not know its parameters' address spaces; 0 stands for that.
  const auto spaceOf = [&](cl_uint index) {
    cl_kernel_arg_address_qualifier space = 0;
    api().clGetKernelArgInfo(kernel_.get(), index, CL_KERNEL_ARG_ADDRESS_QUALIFIER, sizeof space, &space, nullptr);
    return space;
  };
  const cl_uint last = paramCount_ > 0 ? spaceOf(paramCount_ - 1) : CL_KERNEL_ARG_ADDRESS_PRIVATE;
  const bool endsInShared = last == CL_KERNEL_ARG_ADDRESS_LOCAL || (last == 0 && paramCount_ > args.size());
  transport::requireArgCount(paramCount_ - (endsInShared ? 1 : 0), args);
  for (cl_uint i = 0; i < args.size(); ++i) {
    const cl_uint space = spaceOf(i);
    const uint64_t zero = 0;
    const bool isOtherKind = space != 0 && (space != CL_KERNEL_ARG_ADDRESS_PRIVATE) != args[i].isMemory;
    std::array<char, 64> buffer{};
    api().clGetKernelArgInfo(kernel_.get(), i, CL_KERNEL_ARG_TYPE_NAME, buffer.size() - 1, buffer.data(), nullptr);
    const std::string_view type = buffer.data();
    const bool isOtherNumber =
        args[i].isFloat ? type == "int" || type == "uint" || type == "UInt32" : type == "float" || type == "double";
    if (isOtherKind || isOtherNumber || api().clSetKernelArg(kernel_.get(), i, args[i].size, &zero) != CL_SUCCESS) {
      transport::failOnArg(i, args[i]);
    }
  }
}

cl_kernel Kernel::bind(std::span<const transport::KernelArg> args, uint32_t sharedMem) {
  for (cl_uint i = 0; i < args.size(); ++i) {
    check(api().clSetKernelArg(kernel_.get(), i, args[i].size, &args[i].bits), "clSetKernelArg");
  }
  // DYNAMIC_SHARED is a last parameter here, and OpenCL refuses an empty one.
  if (paramCount_ > args.size()) {
    check(api().clSetKernelArg(kernel_.get(), paramCount_ - 1, std::max<size_t>(sharedMem, 8), nullptr),
          "clSetKernelArg");
  }
  return kernel_.get();
}

Module::Module(const transport::KernelCode& code, cl_context context, cl_device_id device,
               const transport::TransportInfo& info)
    : program_(loadProgram(code, context, device, info)), device_(device), limits_(info.limits) {}

std::unique_ptr<transport::Kernel> Module::kernel(const std::string& name) const {
  return std::make_unique<Kernel>(program_.get(), name, device_, limits_);
}

std::string Module::binary() const {
  std::string bytes(queryValue<size_t>(api().clGetProgramInfo, program_.get(), CL_PROGRAM_BINARY_SIZES), '\0');
  char* first = bytes.data();
  check(api().clGetProgramInfo(program_.get(), CL_PROGRAM_BINARIES, sizeof first, static_cast<void*>(&first), nullptr),
        "clGetProgramInfo");
  return bytes;
}

}  // namespace ferrule::opencl
