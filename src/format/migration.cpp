#include "format/migration.hpp"

#include <utility>

namespace ferrule::detail {
namespace {

/// In format 1 a guest was one node, and the delegate passed it every input that is no constant.
void groupGuests(format::PartT& part, const std::vector<format::ValueT>& values) {
  for (auto& node : std::exchange(part.single_guests, {})) {
    format::GuestT& guest = *part.guests.emplace_back(std::make_unique<format::GuestT>());
    guest.type = node->guest_type;
    for (const int32_t input : node->inputs) {
      if (input >= 0 && input < std::ssize(values) && values[input].constant < 0) guest.inputs.push_back(input);
    }
    guest.outputs = node->outputs;
    guest.nodes.push_back(std::move(node));
  }
}

}  // namespace

void migrate(format::EngineT& description, uint32_t version) {
  if (version >= 2) return;
  for (const auto& target : description.targets) {
    for (const auto& step : target->steps) {
      if (step->part) groupGuests(*step->part, description.values);
    }
  }
}

}  // namespace ferrule::detail
