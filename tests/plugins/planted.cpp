/// Operators in the domain `planted` that copy their input, each but the first with one fault for `ferrule check`.
#include <ferrule/plugin.hpp>

#include <algorithm>
#include <atomic>
#include <cmath>

#include "planted.kernel.h"

namespace {

using namespace ferrule::plugin;

enum Fault : int {
  kSound,
  kOverrun,
  kUnderrun,
  kUnwritten,
  kOverread,
  kChangesInput,
  kWorkspace,
  kStale,
  kDisagrees,
  kSize,
  kField,
  kCrash,
  kBarrier,
  kNan
};

constexpr std::array kNames{"planted::None",      "planted::Overrun",      "planted::Underrun",  "planted::Unwritten",
                            "planted::Overread",  "planted::ChangesInput", "planted::Workspace", "planted::Stale",
                            "planted::Disagrees", "planted::Size",         "planted::Field",     "planted::Crash",
                            "planted::Barrier",   "planted::Nan"};

struct Copy {
  Fault fault;
  float offset = 0;

  void fields(FieldList& field) { field("offset", offset); }

  void setUp(const FerruleHost& /*host*/) {
    static std::atomic<int> instances = 0;
    if (fault == kNan) offset = NAN;
    if (fault == kField) offset += static_cast<float>(instances++);
  }

  void define(Definition& op) const {
    const Input x = op.input("x", kFloat32, {.rank = 1});
    const Output y = op.output("y", kFloat32, {op.dataDependentSize(x.dim(0))});
    op.native<&Copy::run>({.workspace = 8});
    op.kernels(kPlantedKernels);
    op.launch(fault == kBarrier ? "plantedRace" : "plantedCopy", {.grid = {ceilDiv(x.dim(0), 32)}, .block = {32}},
              {x, y, Arg::report(), offset + (fault == kDisagrees ? 0.01F : 0), x.dim(0),
               x.dim(0) + (fault == kOverrun ? 32 : 0)});
  }

  void run(const Call& call) const {
    auto* x = call.input(0).data<float>();
    auto* y = call.output(0).data<float>();
    const int64_t count = call.input(0).count();
    for (int64_t i = 0; i < count - (fault == kUnwritten ? 1 : 0); ++i)
      y[i] = x[i + (fault == kOverread ? 1 : 0)] + offset;
    call.setSize(0, count + (fault == kSize ? 1 : 0));
    if (fault == kUnderrun) y[-1] = 0;
    if (fault == kChangesInput) std::fill_n(x, count, 0);
    if (fault == kWorkspace) call.workspace<float>()[2] = 0;
    if (fault == kStale && count > 0) y[0] += *call.workspace<float>();
    if (fault == kCrash && offset == 7) y[int64_t{1} << 44] = 0;
  }
};

template <Fault Planted>
struct With : Copy {
  static constexpr const char* kName = kNames[Planted];
  With() : Copy{Planted} {}
};

}  // namespace

FERRULE_PLUGIN_LIBRARY(With<kSound>, With<kOverrun>, With<kUnderrun>, With<kUnwritten>, With<kOverread>,
                       With<kChangesInput>, With<kWorkspace>, With<kStale>, With<kDisagrees>, With<kSize>, With<kField>,
                       With<kCrash>, With<kBarrier>, With<kNan>)
