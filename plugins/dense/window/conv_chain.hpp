#pragma once

#include <array>

#include "common/operator.hpp"
#include "window/tuned_conv.hpp"

namespace ferrule::dense {

/// Convolutions of two axes on the CPU, each of which feeds only the next. They run a few rows at a time, so that the
/// tensors between them never leave the cache.
///
/// The inputs are the image, the last layer's residual, and then each layer's weights and bias. A layer has a
/// FusedConv's fields, with its position and a dot before their names.
struct ConvChain : Dense {
  static constexpr const char* kName = "ConvChain";
  static constexpr size_t kMostLayers = 6;

  struct Layer {
    Window window;
    int64_t group = 1;
    EpilogueFields fused;
    int64_t readsAnyLayout = 0;
    TunedConv tuned;

    void fields(auto&& field) {
      window.fields(field);
      field("group", group);
      fused.fields(field);
      field("any_layout", readsAnyLayout);
    }
  };

  int64_t length = 0;
  std::array<Layer, kMostLayers> layers;

  void fields(FieldList& field);
  void setUp(const FerruleHost& host);
  void prepare(const Preparation& preparation);
  void restore(size_t input, void* bytes) const { layers.at(input / 2 - 1).tuned.restore(bytes); }
  void define(Definition& op) const;

 private:
  void runOnCpu(const Call& call) const;
};

}  // namespace ferrule::dense
