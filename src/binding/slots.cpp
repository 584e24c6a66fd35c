#include "binding/slots.hpp"

#include <algorithm>
#include <array>
#include <map>

namespace ferrule::detail {
namespace {

class SlotPlanner {
 public:
  SlotPlanner(const Dataflow& flow, Schedule& schedule, bool sidesShare)
      : flow_(flow),
        schedule_(schedule),
        sidesShare_(sidesShare),
        readsLeft_(schedule.registers.size()),
        viewed_(schedule.registers.size(), -1) {}

  void plan() {
    for (const auto& instruction : schedule_.instructions) {
      for (const int32_t input : instruction.inputs) ++readsLeft_[input];
    }
    for (const int32_t output : schedule_.outputs) ++readsLeft_[output];

    for (const auto& instruction : schedule_.instructions) {
      using Kind = Schedule::Instruction::Kind;
      for (const int32_t output : instruction.outputs) {
        if (instruction.kind != Kind::kDelegate) assign(output);
      }
      if (instruction.kind == Kind::kCopy && sidesShare_) {
        viewed_[instruction.outputs[0]] = instruction.inputs[0];
        continue;
      }
      for (const int32_t input : instruction.inputs) {
        if (--readsLeft_[input] == 0) release(input);
      }
      for (const int32_t output : instruction.outputs) {
        if (readsLeft_[output] == 0) release(output);
      }
    }
  }

 private:
  void assign(int32_t index) {
    Schedule::Register& target = schedule_.registers[index];
    const int64_t bytes = flow_.values[target.value].typicalBytes;
    target.slot = take(target.onDevice, bytes);
    int64_t& size = schedule_.slots[target.slot].typicalBytes;
    size = std::max(size, bytes);
  }

  int32_t take(bool onDevice, int64_t bytes) {
    auto& idle = idle_[onDevice ? 1 : 0];
    if (idle.empty()) {
      schedule_.slots.push_back({onDevice, 0});
      return static_cast<int32_t>(schedule_.slots.size() - 1);
    }
    const auto fit = idle.lower_bound(bytes);
    return idle.extract(fit != idle.end() ? fit : std::prev(fit)).mapped();
  }

  void release(int32_t index) {
    if (viewed_[index] >= 0 && --readsLeft_[viewed_[index]] == 0) release(viewed_[index]);
    const Schedule::Register& done = schedule_.registers[index];
    if (done.slot < 0) return;
    idle_[done.onDevice ? 1 : 0].emplace(schedule_.slots[done.slot].typicalBytes, done.slot);
  }

  const Dataflow& flow_;
  Schedule& schedule_;
  bool sidesShare_;
  std::vector<int32_t> readsLeft_;
  std::vector<int32_t> viewed_;  ///< The register that each may be a view of.
  std::array<std::multimap<int64_t, int32_t>, 2> idle_;
};

}  // namespace

void assignSlots(const Dataflow& flow, Schedule& schedule, bool sidesShare) {
  SlotPlanner(flow, schedule, sidesShare).plan();
}

}  // namespace ferrule::detail
