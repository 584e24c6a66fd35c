/// A convolution's tactics for the CPU, which need constant weights and write channels last.
#pragma once

#include "common/epilogue_fields.hpp"
#include "cpu/convolution.hpp"
#include "window/window.hpp"

namespace ferrule::dense {

class TunedConv {
 public:
  /// The tactic of a convolution that is run a few rows at a time.
  static constexpr const char* kByRows = "rows";

  /// What the tactics depend on.
  struct Node {
    Expr batch;
    Input weights;
    Input bias;
    int64_t groups;
    WindowAxes axes;
    bool readsChannelsLast;
  };

  static bool suits(const Node& node);
  /// The options of each tactic, for a node that it suits. Each runs `run`.
  static std::vector<TacticOptions> tacticsFor(const Definition& op, const Node& node);
  /// The bytes that a worker needs for a direct convolution.
  static Expr scratchOf(const Definition& op, const Node& node);

  /// The bias is the input after `weights`.
  void prepare(const Preparation& preparation, size_t weights, int64_t groups);
  void restore(void* weights) const { filters_.unpack(static_cast<float*>(weights)); }
  void run(const Call& call, const Epilogue& epilogue) const;

  const PackedFilters& filters() const { return filters_; }
  bool isDepthwise() const { return isDepthwise_; }

 private:
  PackedFilters filters_;
  PackedFilters transformed_;
  bool isDepthwise_ = false;
  bool isWinograd_ = false;
};

}  // namespace ferrule::dense
