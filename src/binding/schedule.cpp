#include "binding/schedule.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "binding/region_cuts.hpp"
#include "binding/slots.hpp"
#include "core/fail.hpp"

namespace ferrule::detail {
namespace {

/// Gives each value that crosses a region's border a register on each side that reads it, and adds the instructions
/// that fill them.
class Router {
 public:
  Router(const Dataflow& flow, Schedule& schedule, bool deviceHasArenas)
      : flow_(flow), schedule_(schedule), deviceHasArenas_(deviceHasArenas), places_(flow.values.size()) {}

  void route(const std::vector<size_t>& starts) {
    for (size_t i = 0; i < flow_.steps.size(); ++i) {
      for (const int32_t input : flow_.steps[i].inputs) {
        if (input >= 0) places_[input].lastReader = i;
      }
    }
    for (const int32_t output : flow_.outputs) places_[output].lastReader = flow_.steps.size();
    for (size_t i = 0; i < flow_.inputs.size(); ++i) claim(flow_.inputs[i]).input = static_cast<int32_t>(i);
    for (size_t i = 0; i + 1 < starts.size(); ++i) {
      if (flow_.steps[starts[i]].plan != nullptr) {
        routeRegion(starts[i], starts[i + 1]);
      } else {
        routeDelegate(starts[i]);
      }
    }
    for (size_t i = 0; i < flow_.outputs.size(); ++i) {
      const int32_t made = places_[flow_.outputs[i]].made;
      const int32_t index = made >= 0 ? requirePlanar(made) : read(flow_.outputs[i], false, FERRULE_MAX_RANK);
      if (made >= 0 && schedule_.registers[made].output < 0) schedule_.registers[made].output = static_cast<int32_t>(i);
      schedule_.outputs.push_back(index);
    }
  }

 private:
  using Instruction = Schedule::Instruction;

  struct Place {
    int32_t input = -1;
    int32_t made = -1;  ///< A register.
    std::array<int32_t, 2> onSide{-1, -1};
    int32_t asShape = -1;
    bool isMade = false;
    int32_t inRegion = -1;  ///< Its tensor in the region that is being routed, if that makes it.
    size_t lastReader = 0;
  };

  Place& claim(int32_t value) {
    Place& place = places_[value];
    if (place.input >= 0 || place.isMade || flow_.values[value].constant >= 0) {
      fail(ErrorCode::kInvalidEngine, "tensor {:?} is made twice", flow_.values[value].name);
    }
    place.isMade = true;
    return place;
  }

  int32_t addRegister(int32_t value, bool onDevice) {
    schedule_.registers.push_back({.value = value, .onDevice = onDevice});
    return places_[value].onSide[onDevice ? 1 : 0] = static_cast<int32_t>(schedule_.registers.size() - 1);
  }

  int32_t requirePlanar(int32_t index) const {
    const Schedule::Register& place = schedule_.registers[index];
    if (!place.channelsLast) return index;
    fail(ErrorCode::kInvalidEngine, "tensor {:?} leaves its operators with its channels last",
         flow_.values[place.value].name);
  }

  int32_t read(int32_t value, bool onDevice, int32_t stridedAxes) {
    const Place& place = places_[value];
    int32_t index = place.onSide[onDevice ? 1 : 0];
    if (index < 0) {
      index = addRegister(value, onDevice);
      if (place.input >= 0) {
        schedule_.instructions.push_back({Instruction::Kind::kInput, static_cast<size_t>(place.input), {}, {index}});
      } else if (place.made >= 0) {
        schedule_.instructions.push_back({Instruction::Kind::kCopy, 0, {requirePlanar(place.made)}, {index}});
      } else if (flow_.values[value].constant < 0) {
        fail(ErrorCode::kInvalidEngine, "tensor {:?} is read before it is made", flow_.values[value].name);
      }
    }
    int32_t& allowed = schedule_.registers[index].stridedAxes;
    allowed = std::min(allowed, stridedAxes);
    return index;
  }

  /// A register that has the value's shape, and that costs no copy.
  int32_t readShape(int32_t value) {
    Place& place = places_[value];
    if (place.made >= 0) return place.made;
    if (place.input < 0) return read(value, false, FERRULE_MAX_RANK);
    if (place.asShape >= 0) return place.asShape;
    place.asShape = static_cast<int32_t>(schedule_.registers.size());
    schedule_.registers.push_back({.value = value, .isShapeOnly = true});
    schedule_.instructions.push_back(
        {Instruction::Kind::kInput, static_cast<size_t>(place.input), {}, {place.asShape}});
    return place.asShape;
  }

  int32_t addTensor(RegionGraph& region, int32_t value) const {
    region.tensors.push_back({value, flow_.values[value].type});
    return static_cast<int32_t>(region.tensors.size() - 1);
  }

  int32_t readInRegion(const Dataflow::Step& step, size_t i, RegionGraph& region, Instruction& instruction) {
    const int32_t value = step.inputs[i];
    if (value < 0) return -1;
    const format::PlanInputT& declared = step.plan->inputs[i];
    const bool isHostValue = readsOnHost(step, i);
    int32_t tensor = places_[value].inRegion;
    if (tensor < 0) {
      const int32_t index = declared.shape_only
                                ? readShape(value)
                                : read(value, step.onDevice && !isHostValue, isHostValue ? 0 : declared.strided_axes);
      const auto [entry, isNew] = regionInputs_.try_emplace(index, region.tensors.size());
      tensor = entry->second;
      if (isNew) {
        region.inputs.push_back(addTensor(region, value));
        region.tensors[tensor].input = static_cast<int32_t>(instruction.inputs.size());
        region.tensors[tensor].channelsLast = schedule_.registers[index].channelsLast;
        instruction.inputs.push_back(index);
      }
      region.tensors[tensor].isHostValue |= isHostValue;
    }
    region.tensors[tensor].readers.add(StrideRule::of(declared));
    return tensor;
  }

  int32_t makeInRegion(const Dataflow::Step& step, size_t i, size_t end, RegionGraph& region,
                       Instruction& instruction) {
    if (step.replaces > 0) return places_[step.outputs[i]].inRegion;
    Place& place = claim(step.outputs[i]);
    place.inRegion = addTensor(region, step.outputs[i]);
    if (place.lastReader < end && (deviceHasArenas_ || !step.onDevice)) return place.inRegion;
    place.made = addRegister(step.outputs[i], step.onDevice);
    schedule_.registers[place.made].channelsLast = step.plan->outputs[i].channels_last;
    region.tensors[place.inRegion].output = static_cast<int32_t>(region.outputs.size());
    region.outputs.push_back(place.inRegion);
    instruction.outputs.push_back(place.made);
    return place.inRegion;
  }

  void routeRegion(size_t first, size_t end) {
    Instruction instruction{Instruction::Kind::kRegion, schedule_.regions.size()};
    RegionGraph& region = schedule_.regions.emplace_back();
    regionInputs_.clear();
    for (size_t index = first; index < end; ++index) {
      const Dataflow::Step& step = flow_.steps[index];
      RegionGraph::Node node{index};
      region.onDevice |= step.onDevice;
      for (size_t i = 0; i < step.inputs.size(); ++i) node.inputs.push_back(readInRegion(step, i, region, instruction));
      node.inputs.resize(step.plan->inputs.size(), -1);
      for (size_t i = 0; i < step.outputs.size(); ++i)
        node.outputs.push_back(makeInRegion(step, i, end, region, instruction));
      region.nodes.push_back(std::move(node));
    }
    for (const RegionGraph::Tensor& tensor : region.tensors) places_[tensor.value].inRegion = -1;
    schedule_.instructions.push_back(std::move(instruction));
  }

  void routeDelegate(size_t index) {
    const Dataflow::Step& step = flow_.steps[index];
    Instruction instruction{Instruction::Kind::kDelegate, index};
    for (const int32_t value : step.inputs) instruction.inputs.push_back(requirePlanar(read(value, step.onDevice, 0)));
    for (const int32_t value : step.outputs) {
      Place& place = claim(value);
      instruction.outputs.push_back(place.made = addRegister(value, step.onDevice));
    }
    schedule_.instructions.push_back(std::move(instruction));
  }

  const Dataflow& flow_;
  Schedule& schedule_;
  bool deviceHasArenas_;
  std::vector<Place> places_;
  std::map<int32_t, int32_t> regionInputs_;  ///< The tensors of the region that is being routed, by their registers.
};

}  // namespace

Schedule makeSchedule(const Dataflow& flow, const ScheduleOptions& options) {
  Schedule schedule;
  Router(flow, schedule, options.deviceHasArenas).route(cutIntoRegions(flow, options.deviceHasArenas));
  assignSlots(flow, schedule, options.sidesShare);
  return schedule;
}

}  // namespace ferrule::detail
