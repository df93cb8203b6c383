// Tells two runs of one program, whose operators pair one to one, from two implementations.
//
// Pairing operators shows more, since it also sets their arguments, weights and gradients against each other. So it is
// kept wherever the records allow it.

#pragma once

#include <optional>

#include "port/port.h"

namespace opdiff::port {

// Whether a run has the tensors of a forward pass, in their order.
bool CanBePorted(const Run& run);

// By the names and the shapes, once the operators have been paired as well as they can be.
std::optional<Ground> GroundOf(const Run& target, const Run& golden, const Pairing& pairing);
// By the contents, where the names and shapes gave no ground.
std::optional<Ground> GroundOf(const MeasuredRuns& runs);

}  // namespace opdiff::port
