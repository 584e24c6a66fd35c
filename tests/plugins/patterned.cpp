/// An operator that replaces patterns: its own, or those in TEST_PATTERNS.
#include <ferrule/plugin.hpp>

#include <cstdlib>
#include <string>

namespace {

using namespace ferrule::plugin;

struct Affine {
  static constexpr const char* kName = "test::Affine";
  float scale = 1;
  float shift = 0;

  static std::string patterns() {
    if (const char* given = std::getenv("TEST_PATTERNS")) return given;
    return R"(
      ScaleThenShift <scale, shift> (x) => (y) {
        a = Constant <value_float: float = @scale> ()
        b = Constant <value_float: float = @shift> ()
        scaled = Mul(x, a)
        y = Add(scaled, b)
      })";
  }

  void fields(FieldList& field) {
    field("scale", scale);
    field("shift", shift);
  }

  void define(Definition& op) const {
    const Input x = op.input("x", kFloat32);
    op.require(less(x.count(), 100), "x is too long");
    op.output("y", kFloat32, x.shape());
    op.native<&Affine::run>();
  }

  void run(const Call& call) const {
    for (int64_t i = 0; i < call.input(0).count(); ++i)
      call.output(0).data<float>()[i] = call.input(0).data<float>()[i] * scale + shift;
  }
};

}  // namespace

FERRULE_PLUGIN_LIBRARY(Affine)
