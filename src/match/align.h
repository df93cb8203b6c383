#pragma once

#include "match/pairing.h"

namespace opdiff {

// Pairs two runs of one model whose call numbers, module names, order or fusion may differ. Modules pair first, then
// the calls inside each pair of modules, then the backward records of what paired. Saved tensors pair by name.
// `hints` is empty, or has an item for each target operator; its pairs are kept whatever else speaks against them.
Pairing Align(const Run& target, const Run& golden, std::span<const Partner> hints = {});

// Aligns as Align does, but pairs no values. Returns a partner for each target operator.
std::vector<Partner> AlignOperators(const Run& target, const Run& golden, std::span<const Partner> hints);

}  // namespace opdiff
