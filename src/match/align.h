#pragma once

#include "match/pairing.h"

namespace opdiff {

// Pairs two runs of one model whose call numbers, module names, order or fusion may differ. Modules pair first, then
// the calls inside each pair of modules, then the backward records of what paired. Saved tensors pair by name.
Pairing Align(const Run& target, const Run& golden);

}  // namespace opdiff
