/// The operators that shift and scale a float32 tensor by statistics.
#pragma once

#include "common/operator.hpp"

namespace ferrule::dense {

/// It does not train: its statistics are inputs.
struct BatchNormalization : Dense {
  static constexpr const char* kName = "BatchNormalization";
  float epsilon = 1e-5F;
  float momentum = 0.9F;
  int64_t spatial = 1;
  int64_t trains = 0;

  void fields(FieldList& field) {
    field("epsilon", epsilon);
    field("momentum", momentum);
    field("spatial", spatial);
    field("training_mode", trains);
  }

  void define(Definition& op) const;
};

/// InstanceNormalization has a group for each channel.
struct GroupNormalization : Family {
  enum { kOfInstances, kScalesGroups, kScalesChannels };
  float epsilon = 1e-5F;
  int64_t groups = 0;
  int64_t stashType = FERRULE_FLOAT32;

  static std::span<const Variant> variants() {
    static constexpr Variant kVariants[] = {{"InstanceNormalization", "6", kOfInstances},
                                            {"GroupNormalization", "18", kScalesGroups},
                                            {"GroupNormalization", "21", kScalesChannels}};
    return kVariants;
  }

  void fields(FieldList& field) {
    field("epsilon", epsilon);
    if (code == kOfInstances) return;
    field.required("num_groups", groups);
    field("stash_type", stashType);
  }

  void define(Definition& op) const;
  void runOnCpu(const Call& call) const;
};

/// It gives the mean and the inverse deviation where the node lists them. RMSNormalization takes the mean to be 0.
struct LayerNormalization : Family {
  enum { kAroundZero, kAroundMean };
  int64_t axis = -1;
  float epsilon = 1e-5F;
  int64_t stashType = FERRULE_FLOAT32;

  static std::span<const Variant> variants() {
    static constexpr Variant kVariants[] = {{"LayerNormalization", "17", kAroundMean},
                                            {"RMSNormalization", "23", kAroundZero}};
    return kVariants;
  }

  void fields(FieldList& field) {
    field("axis", axis);
    field("epsilon", epsilon);
    field("stash_type", stashType);
  }

  void define(Definition& op) const;
  void runOnCpu(const Call& call) const;
};

/// Its statistic is the sum of squares over the neighbouring channels.
struct Lrn : Dense {
  static constexpr const char* kName = "LRN";
  float alpha = 1e-4F;
  float beta = 0.75F;
  float bias = 1;
  int64_t size = 0;

  void fields(FieldList& field) {
    field("alpha", alpha);
    field("beta", beta);
    field("bias", bias);
    field.required("size", size);
  }

  void define(Definition& op) const;
};

}  // namespace ferrule::dense
