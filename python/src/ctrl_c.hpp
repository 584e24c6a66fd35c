/// Python runs its signal handlers between bytecodes, so by itself Ctrl-C would wait for the end of a run.
#pragma once

#include <ferrule/interrupt.hpp>

#include <optional>

#include "gil.hpp"

namespace ferrule::python {

/// What Ctrl-C interrupts, or null: off the main thread, and where the program has a handler of its own. Needs the GIL.
Interrupter* ctrlC();

/// Runs `body` without the GIL, until Ctrl-C.
template <class Body>
auto interruptibly(const Body& body) {
  std::optional<Interrupter::Scope> scope;
  if (Interrupter* interrupter = ctrlC()) scope.emplace(*interrupter);
  return withoutGil(body);
}

}  // namespace ferrule::python
