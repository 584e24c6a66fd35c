#pragma once

#include <ferrule/plugin/operands.hpp>

#include <vector>

namespace ferrule::plugin {

/// What an operator takes and gives, for the runtimes that must know that before they have a node.
class HostSchema {
 public:
  /// These are as in `Definition`, and give the input's position. `name` must outlive the library.
  int input(const char* name, Types types, InputOptions options = {}) {
    return add({name, types.bits, options.rank, options.optional ? FERRULE_INPUT_OPTIONAL : 0, 0});
  }
  int scalar(const char* name, DataType type, bool optional = false) {
    return add({name, Types(type).bits, 0, FERRULE_INPUT_SCALAR | (optional ? FERRULE_INPUT_OPTIONAL : 0), 0});
  }

  void output(DataType type) { outputs_.push_back({static_cast<int32_t>(type), 0}); }
  /// An output of the type of the input at `position`.
  void outputLike(int position) { outputs_.push_back({0, position}); }

  /// Points into this object.
  FerruleSchema abi() const { return {inputs_.data(), inputs_.size(), outputs_.data(), outputs_.size()}; }

 private:
  int add(const FerruleInputSpec& spec) {
    inputs_.push_back(spec);
    return static_cast<int>(inputs_.size() - 1);
  }

  std::vector<FerruleInputSpec> inputs_;
  std::vector<FerruleOutputType> outputs_;
};

}  // namespace ferrule::plugin
