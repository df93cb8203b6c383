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
// Whether the later steps must be taken together with these first ones, as those of a generation must.
bool GoesOnInSteps(const Run& target, const Run& golden, const Pairing& pairing, bool has_as_many);
// By the contents, where the names and shapes gave no ground.
std::optional<Ground> GroundOf(const MeasuredRuns& runs);

// A module of a model that is yet to be run.
struct ModuleOutline {
  std::string path;
  std::string type;
  bool is_standard = false;       // Its class is the framework's own.
  std::vector<uint64_t> weights;  // How many elements each of its own has.
};
// Whether a run is of other code than such a model, which then cannot follow it module by module.
bool IsPortOf(const Run& target, std::span<const ModuleOutline> golden);

}  // namespace opdiff::port
