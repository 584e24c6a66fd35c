#include "engine/schedule.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "core/fail.hpp"

namespace ferrule::detail {
namespace {

using Kind = Schedule::Instruction::Kind;

/// Gives each value a register on each side that reads it, and adds the instructions that fill them.
class Router {
 public:
  Router(const Graph& graph, Schedule& schedule) : graph_(graph), schedule_(schedule), places_(graph.values.size()) {
    // A value is brought to each side once at most, by an instruction of two operands at most.
    size_t operands = 4 * graph.values.size();
    for (const Graph::Step& step : graph.steps) operands += step.inputs.size() + step.outputs.size();
    schedule.operands = std::make_unique_for_overwrite<int32_t[]>(operands);
    unused_ = schedule.operands.get();
    schedule.registers.reserve(graph.values.size());
    schedule.instructions.reserve(graph.steps.size() + graph.inputs.size());
  }

  void route() {
    for (size_t i = 0; i < graph_.inputs.size(); ++i) claim(graph_.inputs[i]).input = static_cast<int32_t>(i);
    for (size_t i = 0; i < graph_.steps.size(); ++i) routeStep(i);
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      const int32_t value = graph_.outputs[i];
      const int32_t made = places_[value].made;
      const int32_t index = made >= 0 ? made : read(value, false, FERRULE_MAX_RANK);
      if (made >= 0 && schedule_.registers[made].output < 0) schedule_.registers[made].output = static_cast<int32_t>(i);
      schedule_.outputs.push_back(index);
    }
  }

 private:
  struct Place {
    int32_t input = -1;
    int32_t made = -1;
    std::array<int32_t, 2> onSide{-1, -1};
  };

  std::span<int32_t> operands(size_t count) { return {std::exchange(unused_, unused_ + count), count}; }

  std::span<int32_t> operand(int32_t index) {
    *unused_ = index;
    return operands(1);
  }

  Place& claim(int32_t value) {
    Place& place = places_[value];
    if (place.input >= 0 || place.made >= 0 || graph_.values[value].constant >= 0) {
      fail(ErrorCode::kInvalidEngine, "tensor {:?} is made twice", graph_.values[value].name);
    }
    return place;
  }

  int32_t addRegister(int32_t value, bool onDevice) {
    schedule_.registers.push_back({.value = value, .onDevice = onDevice, .stridedAxes = FERRULE_MAX_RANK});
    return places_[value].onSide[onDevice ? 1 : 0] = static_cast<int32_t>(schedule_.registers.size() - 1);
  }

  int32_t read(int32_t value, bool onDevice, int32_t stridedAxes) {
    const Place& place = places_[value];
    int32_t index = place.onSide[onDevice ? 1 : 0];
    if (index < 0) {
      index = addRegister(value, onDevice);
      if (place.input >= 0) {
        schedule_.instructions.push_back({Kind::kInput, static_cast<size_t>(place.input), {}, operand(index)});
      } else if (place.made >= 0) {
        schedule_.instructions.push_back({Kind::kCopy, 0, operand(place.made), operand(index)});
      } else if (graph_.values[value].constant < 0) {
        fail(ErrorCode::kInvalidEngine, "tensor {:?} is read before it is made", graph_.values[value].name);
      }
    }
    int32_t& allowed = schedule_.registers[index].stridedAxes;
    allowed = std::min(allowed, stridedAxes);
    return index;
  }

  void routeStep(size_t index) {
    const Graph::Step& step = graph_.steps[index];
    const std::span inputs = operands(step.inputs.size());
    const std::span outputs = operands(step.outputs.size());
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      const bool isScalar = step.plan != nullptr && step.plan->inputs[i].scalar_type != 0;
      const int32_t stridedAxes = step.plan != nullptr ? step.plan->inputs[i].strided_axes : 0;
      inputs[i] = step.inputs[i] < 0 ? -1 : read(step.inputs[i], step.onDevice && !isScalar, stridedAxes);
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      Place& place = claim(step.outputs[i]);
      outputs[i] = place.made = addRegister(step.outputs[i], step.onDevice);
    }
    schedule_.instructions.push_back({Kind::kStep, index, inputs, outputs});
  }

  const Graph& graph_;
  Schedule& schedule_;
  std::vector<Place> places_;
  int32_t* unused_;
};

/// Lets registers whose lifetimes do not overlap share a slot, by best fit at the typical shapes.
class MemoryPlanner {
 public:
  MemoryPlanner(const Graph& graph, Schedule& schedule, bool sidesShare)
      : graph_(graph),
        schedule_(schedule),
        sidesShare_(sidesShare),
        readsLeft_(schedule.registers.size()),
        viewed_(schedule.registers.size(), -1) {}

  void plan() {
    for (const auto& instruction : schedule_.instructions) {
      for (const int32_t input : instruction.inputs) {
        if (input >= 0) ++readsLeft_[input];
      }
    }
    for (const int32_t output : schedule_.outputs) ++readsLeft_[output];

    for (const auto& instruction : schedule_.instructions) {
      const Plan* plan = instruction.kind == Kind::kStep ? graph_.steps[instruction.index].plan : nullptr;
      for (size_t i = 0; (plan != nullptr || instruction.kind != Kind::kStep) && i < instruction.outputs.size(); ++i) {
        const int32_t alias = plan != nullptr ? plan->outputs[i].alias : -1;
        assign(instruction.outputs[i], alias >= 0 ? instruction.inputs[alias] : -1);
      }
      if (instruction.kind == Kind::kCopy && sidesShare_) {
        viewed_[instruction.outputs[0]] = instruction.inputs[0];
        continue;
      }
      for (const int32_t input : instruction.inputs) {
        if (input >= 0 && --readsLeft_[input] == 0) release(input);
      }
      for (const int32_t output : instruction.outputs) {
        if (readsLeft_[output] == 0) release(output);
      }
    }
  }

 private:
  void assign(int32_t index, int32_t alias) {
    Schedule::Register& target = schedule_.registers[index];
    const int64_t bytes = graph_.values[target.value].typicalBytes;
    const int32_t inherited = alias >= 0 && readsLeft_[alias] == 1 ? schedule_.registers[alias].slot : -1;
    target.slot = inherited >= 0 && holders_[inherited] == alias ? inherited : take(target.onDevice, bytes);
    holders_[target.slot] = index;
    int64_t& size = schedule_.slots[target.slot].typicalBytes;
    size = std::max(size, bytes);
  }

  int32_t take(bool onDevice, int64_t bytes) {
    auto& idle = idle_[onDevice ? 1 : 0];
    if (idle.empty()) {
      schedule_.slots.push_back({onDevice, 0});
      holders_.push_back(-1);
      return static_cast<int32_t>(holders_.size() - 1);
    }
    const auto fit = idle.lower_bound(bytes);
    return idle.extract(fit != idle.end() ? fit : std::prev(fit)).mapped();
  }

  void release(int32_t index) {
    if (viewed_[index] >= 0 && --readsLeft_[viewed_[index]] == 0) release(viewed_[index]);
    const Schedule::Register& done = schedule_.registers[index];
    if (done.slot < 0 || holders_[done.slot] != index) return;
    idle_[done.onDevice ? 1 : 0].emplace(schedule_.slots[done.slot].typicalBytes, done.slot);
  }

  const Graph& graph_;
  Schedule& schedule_;
  bool sidesShare_;
  std::vector<int32_t> readsLeft_;
  std::vector<int32_t> viewed_;  ///< The register that each may be a view of.
  std::vector<int32_t> holders_;
  std::array<std::multimap<int64_t, int32_t>, 2> idle_;
};

}  // namespace

Schedule makeSchedule(const Graph& graph, bool sidesShare) {
  Schedule schedule;
  Router(graph, schedule).route();
  MemoryPlanner(graph, schedule, sidesShare).plan();
  return schedule;
}

}  // namespace ferrule::detail
