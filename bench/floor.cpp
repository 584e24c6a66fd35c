// The floor of the operators' benchmarks: the least that an operator can do to read and write so many bytes.
#include <ferrule/plugin.hpp>

#include <cstring>
#include <stdexcept>

using namespace ferrule::plugin;

/// Reads an input of ones and fills an output, with the C library's vector code, on every thread.
struct Move {
  static constexpr const char* kName = "bench::Move";
  static constexpr int64_t kBytesPerTask = 1 << 16;
  int64_t written = 0;

  void fields(FieldList& field) { field.required("written", written); }

  void define(Definition& op) const {
    op.input("x", kUInt8, {.rank = 1});
    op.output("y", kUInt8, {written});
    op.native<&Move::run>();
  }

  void run(const Call& call) const {
    const int64_t read = call.input(0).count();
    const int64_t tasks = (read + written) / kBytesPerTask + 1;
    call.parallelFor(tasks, [&](int64_t task, int /*worker*/) {
      const auto start = [&](int64_t bytes) { return bytes * task / tasks; };
      const auto size = [&](int64_t bytes) { return bytes * (task + 1) / tasks - start(bytes); };
      if (std::memchr(call.input(0).data<char>() + start(read), 0, size(read)) != nullptr) {
        throw std::invalid_argument("the input must have no zero");
      }
      std::memset(call.output(0).data<char>() + start(written), 1, size(written));
    });
  }
};

FERRULE_PLUGIN_LIBRARY(Move)
