#pragma once

#include <string>

#include "builder/build_target.hpp"
#include "builder/matching.hpp"
#include "builder/tactic_cache.hpp"

namespace ferrule::detail {

class TacticChooser {
 public:
  explicit TacticChooser(int threads) : threads_(threads) {}

  /// Of the node's tactics for `side` that stay within its limits at every known shape, the fastest at the typical
  /// shape; where that shape is not known or the device absent, the operator's default. Throws if none is left.
  size_t choose(const std::string& label, const Match& match, const Side& side);

 private:
  int threads_;
  TacticCache cache_;
};

}  // namespace ferrule::detail
