#include "in_flight.hpp"

#include <pthread.h>
#include <ferrule/error.hpp>
#include <ferrule/transport.hpp>

#include <algorithm>
#include <atomic>
#include <list>
#include <mutex>
#include <utility>

#include "gil.hpp"
#include "numpy_arrays.hpp"

namespace ferrule::python {
namespace {

/// A loop that never synchronizes runs this far ahead of its device. The latest call is held whatever its size.
constexpr size_t kMostCalls = 32;
constexpr size_t kMostBytes = size_t{1} << 30;

struct EnqueuedCall {
  void* stream;
  std::vector<Loans::Loan> loans;
  size_t bytes;
  /// Its own wrapper of the stream, since each has one event. The caller may destroy the stream itself at any time.
  std::unique_ptr<transport::Stream> recorder = {};
  std::shared_ptr<transport::Event> end = {};
};

/// Its calls end outside the lock, since an array's end may run any Python code.
using EnqueuedCalls = std::list<EnqueuedCall>;

bool hasEnded(transport::Event& end) try { return end.isDone(); } catch (const Error&) {
  return true;  // A device that has failed runs nothing more, and says so to whoever uses it next.
}

/// The process's enqueued calls, from the oldest on. Thread-safe, and used without the GIL.
class InFlight {
 public:
  bool isEmpty() const { return isEmpty_; }

  /// Takes the one call of `added` over, unless it needs no holding.
  void add(transport::Device& device, EnqueuedCalls& added, EnqueuedCalls& ended) {
    std::unique_lock<std::recursive_mutex> context;
    if (device.info().hasExclusiveContext) context = std::unique_lock(transport::nativeContextMutex(device.info().uri));
    const std::scoped_lock lock(mutex_);
    // A loop over the same arrays moves one event along, and so never has to wait.
    const auto earlier = findSame(device, added.front());
    const bool isRepeated = earlier != calls_.end();
    const auto call = isRepeated ? earlier : added.begin();
    if (!isRepeated) call->recorder = device.createStream(call->stream);
    auto end = call->recorder->record();
    if (!end) return;  // The work is done, or it was captured into a graph.
    call->end = std::move(end);
    takeEnded(ended, &*call);
    EnqueuedCalls& to = hasEnded(*call->end) ? ended : calls_;
    to.splice(to.end(), isRepeated ? calls_ : added, call);
    isEmpty_ = calls_.empty();
  }

  void collect(EnqueuedCalls& ended) {
    const std::scoped_lock lock(mutex_);
    takeEnded(ended, nullptr);
    isEmpty_ = calls_.empty();
  }

  /// The end of the oldest call, while too much is held.
  std::shared_ptr<transport::Event> overdue() {
    const std::scoped_lock lock(mutex_);
    size_t bytes = 0;
    for (const EnqueuedCall& call : calls_) bytes += call.bytes;
    const bool isTooMuch = calls_.size() > kMostCalls || (calls_.size() > 1 && bytes > kMostBytes);
    return isTooMuch ? calls_.front().end : nullptr;
  }

 private:
  EnqueuedCalls::iterator findSame(const transport::Device& device, const EnqueuedCall& call) {
    const auto isSame = [](const Loans::Loan& a, const Loans::Loan& b) {
      return a.array == b.array && a.data == b.data;
    };
    return std::ranges::find_if(calls_, [&](const EnqueuedCall& other) {
      return other.stream == call.stream && &other.recorder->device() == &device &&
             std::ranges::equal(other.loans, call.loans, isSame);
    });
  }

  /// A stream works in order, so it is asked only up to its first call that has not ended.
  void takeEnded(EnqueuedCalls& ended, const EnqueuedCall* skipped) {
    std::vector<void*> busy;
    for (auto next = calls_.begin(); next != calls_.end();) {
      const auto call = next++;
      if (&*call == skipped || std::ranges::count(busy, call->stream) != 0) continue;
      if (hasEnded(*call->end)) {
        ended.splice(ended.end(), calls_, call);
      } else {
        busy.push_back(call->stream);
      }
    }
  }

  std::mutex mutex_;
  EnqueuedCalls calls_;
  std::atomic<bool> isEmpty_ = true;
};

/// Null until an array is first held. Never destroyed: the drivers may be gone by then.
InFlight* inFlight = nullptr;

/// It is no function of nanobind's, which would report it as leaked.
PyObject* onCollection(PyObject* /*self*/, PyObject* /*args*/) noexcept try {
  releaseFinishedLoans();
  Py_RETURN_NONE;
} catch (const std::bad_alloc&) {
  return PyErr_NoMemory();
}

void startHolding() {
  inFlight = new InFlight;
  // A child cannot ask its parent's drivers, so it leaves those calls alone.
  pthread_atfork(nullptr, nullptr, [] { inFlight = new InFlight; });
  // A program may wait through another library and never call Ferrule again.
  static PyMethodDef method{"release_finished_loans", onCollection, METH_VARARGS, nullptr};
  const nb::object callback = nb::steal(PyCFunction_New(&method, nullptr));
  if (!callback.is_valid()) throw nb::python_error();
  nb::module_::import_("gc").attr("callbacks").attr("append")(callback);
}

}  // namespace

void Loans::add(nb::handle array, const Tensor& tensor) {
  if (tensor.onHost() || tensor.memory() != nullptr) return;
  loans_.push_back({tensor.data(), ownerOf(array), tensor.owner()});
  bytes_ += tensor.byteSize();
}

void Loans::add(nb::handle array, const DLTensor& view) {
  if (view.device.device_type != kDLCPU) add(array, Tensor(view));
}

void Loans::holdUntilDone(transport::Device& device, void* stream) {
  if (inFlight == nullptr) startHolding();
  EnqueuedCalls added;
  EnqueuedCalls ended;
  added.push_back({stream, std::exchange(loans_, {}), std::exchange(bytes_, 0)});
  withoutGil([&] {
    inFlight->add(device, added, ended);
    while (const auto oldest = inFlight->overdue()) {
      oldest->wait();
      inFlight->collect(ended);
    }
  });
}

void releaseFinishedLoans() {
  if (inFlight == nullptr || inFlight->isEmpty()) return;
  EnqueuedCalls ended;
  withoutGil([&] { inFlight->collect(ended); });
}

}  // namespace ferrule::python
