/// The OpenCL loader, opened at run time.
#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <CL/cl_ext.h>
#include <ferrule/error.hpp>
#include <ferrule/shared_object.hpp>

#include <memory>
#include <string>
#include <type_traits>
#include <vector>

namespace ferrule::opencl {

struct Api {
  SharedObject library = SharedObject::driver("libOpenCL.so.1");
  FERRULE_IMPORT(library, clBuildProgram);
  FERRULE_IMPORT(library, clCreateBuffer);
  FERRULE_IMPORT(library, clCreateCommandQueue);
  FERRULE_IMPORT(library, clCreateContext);
  FERRULE_IMPORT(library, clCreateKernel);
  FERRULE_IMPORT(library, clCreateProgramWithBinary);
  FERRULE_IMPORT(library, clCreateProgramWithSource);
  FERRULE_IMPORT(library, clCreateSubBuffer);
  FERRULE_IMPORT(library, clEnqueueBarrierWithWaitList);
  FERRULE_IMPORT(library, clEnqueueCopyBuffer);
  FERRULE_IMPORT(library, clEnqueueMarkerWithWaitList);
  FERRULE_IMPORT(library, clEnqueueNDRangeKernel);
  FERRULE_IMPORT(library, clEnqueueReadBuffer);
  FERRULE_IMPORT(library, clEnqueueWriteBuffer);
  FERRULE_IMPORT(library, clFinish);
  FERRULE_IMPORT(library, clGetEventInfo);
  FERRULE_IMPORT(library, clFlush);
  FERRULE_IMPORT(library, clGetCommandQueueInfo);
  FERRULE_IMPORT(library, clGetContextInfo);
  FERRULE_IMPORT(library, clGetDeviceIDs);
  FERRULE_IMPORT(library, clGetDeviceInfo);
  FERRULE_IMPORT(library, clGetKernelArgInfo);
  FERRULE_IMPORT(library, clGetKernelInfo);
  FERRULE_IMPORT(library, clGetKernelWorkGroupInfo);
  FERRULE_IMPORT(library, clGetPlatformIDs);
  FERRULE_IMPORT(library, clGetProgramBuildInfo);
  FERRULE_IMPORT(library, clGetProgramInfo);
  FERRULE_IMPORT(library, clReleaseCommandQueue);
  FERRULE_IMPORT(library, clReleaseContext);
  FERRULE_IMPORT(library, clReleaseEvent);
  FERRULE_IMPORT(library, clReleaseKernel);
  FERRULE_IMPORT(library, clReleaseMemObject);
  FERRULE_IMPORT(library, clReleaseProgram);
  FERRULE_IMPORT(library, clRetainCommandQueue);
  FERRULE_IMPORT(library, clSetKernelArg);
  FERRULE_IMPORT(library, clSetMemObjectDestructorCallback);
};

inline const Api& api() {
  static const Api& loaded = *new Api;
  return loaded;
}

inline void check(cl_int status, const char* what) {
  if (status == CL_SUCCESS) return;
  const bool isMemory = status <= CL_MEM_OBJECT_ALLOCATION_FAILURE && status >= CL_OUT_OF_HOST_MEMORY;
  throw Error(ErrorCode::kDevice, std::string(what) + " failed with OpenCL error " + std::to_string(status) +
                                      (isMemory ? " (out of memory or resources)" : ""));
}

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cl_int (*)(Handle)>;

/// Calls a `clCreate` function, whose last parameter is its status.
template <class Handle, class Create, class... Args>
Owned<Handle> create(const char* what, cl_int (*release)(Handle), Create function, Args... args) {
  cl_int status = CL_SUCCESS;
  Owned<Handle> made(function(args..., &status), release);
  check(status, what);
  return made;
}

/// Calls a `clGet...Info` function for a list.
template <class T, class Query, class... Args>
std::vector<T> queryList(Query query, Args... args) {
  size_t bytes = 0;
  check(query(args..., 0, nullptr, &bytes), "a query");
  std::vector<T> values(bytes / sizeof(T));  // NOLINT(bugprone-sizeof-expression): T may be a handle.
  if (bytes != 0) check(query(args..., bytes, static_cast<void*>(values.data()), nullptr), "a query");
  return values;
}

template <class T, class Query, class... Args>
T queryValue(Query query, Args... args) {
  return queryList<T>(query, args...).at(0);
}

template <class Query, class... Args>
std::string queryText(Query query, Args... args) {
  const std::vector<char> text = queryList<char>(query, args...);
  return text.empty() ? "" : text.data();
}

}  // namespace ferrule::opencl
