#include "exchange.hpp"

#include <ferrule/operator.hpp>

#include <array>
#include <utility>

#include "torch_tensors.hpp"

namespace ferrule::python {
namespace {

const DLPackExchangeAPI* lookUpExchange(nb::handle type) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  auto* header = static_cast<DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (header != nullptr && header->version.major != DLPACK_MAJOR_VERSION) header = header->prev_api;
  return reinterpret_cast<const DLPackExchangeAPI*>(header);
}

}  // namespace

ArrayType arrayTypeOf(nb::handle array) {
  // The latest types are held, so that no other takes their address. The GIL guards them.
  static std::array<std::pair<nb::handle, ArrayType>, 4> known;
  static size_t oldest = 0;
  const nb::handle type = array.type();
  for (const auto& [seen, found] : known) {
    if (seen.is(type)) return found;
  }
  const ArrayType found{lookUpExchange(type), isTorchType(type)};
  std::exchange(known[oldest++ % known.size()], {type.inc_ref(), found}).first.dec_ref();
  return found;
}

bool isReadyOn(const DLPackExchangeAPI& exchange, const DLTensor& tensor, void* stream) {
  // A subclass that only wraps other tensors has no data.
  if (tensor.data == nullptr) return false;
  if (tensor.device.device_type != kDLCUDA) return tensor.device.device_type == kDLCPU;
  void* current = nullptr;
  if (exchange.current_work_stream(kDLCUDA, tensor.device.device_id, &current) != 0) throw nb::python_error();
  // Ferrule's own stream is ordered after the default one.
  const auto named = [](void* handle) { return handle != nullptr ? handle : cudaDefaultStream(); };
  return named(current) == named(stream);
}

}  // namespace ferrule::python
