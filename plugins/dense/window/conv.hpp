#pragma once

#include "common/operator.hpp"
#include "window/tuned_conv.hpp"
#include "window/window.hpp"

namespace ferrule::dense {

/// The builder makes a FusedConv of a Conv and the nodes after it. That has only the CPU's tactics, and may add a
/// fourth input of its output's shape.
struct Conv : Family {
  enum { kPlain, kFused };
  Window window;
  int64_t group = 1;
  EpilogueFields fused;
  int64_t readsAnyLayout = 0;  ///< For an input of few channels, which is not worth converting first.

  static std::span<const Variant> variants() {
    static constexpr Variant kVariants[] = {{"Conv", "1", kPlain}, {"FusedConv", "1", kFused}};
    return kVariants;
  }

  void fields(FieldList& field);
  void setUp(const FerruleHost& /*host*/) { fused.setUp(); }
  void prepare(const Preparation& preparation) { tuned_.prepare(preparation, 1, group); }
  void restore(size_t /*input*/, void* bytes) const { tuned_.restore(bytes); }
  void define(Definition& op) const;

 private:
  void runOnCpu(const Call& call) const { tuned_.run(call, fused.epilogue); }

  TunedConv tuned_;
};

/// Its window slides over the output: tap `t` adds the input's element `i` to `i * stride - before + t * dilation`.
struct ConvTranspose : Dense {
  static constexpr const char* kName = "ConvTranspose";
  Window window;
  int64_t group = 1;
  Ints outputPadding;
  Ints outputShape;

  void fields(FieldList& field) {
    window.fields(field);
    field("group", group);
    field("output_padding", outputPadding);
    field("output_shape", outputShape);
  }

  void define(Definition& op) const;

 private:
  void placeWindows(Definition& op, WindowAxes& axes) const;
};

}  // namespace ferrule::dense
