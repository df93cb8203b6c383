#pragma once

#include "diagnose/diagnosis.h"

namespace opdiff {

// Walks the target in order, gives each value its state, and makes a finding for each place where an error starts.
// Reads no tensor. `history` comes from the rank's earlier steps, and is brought up to date.
// `strays` are the value pairs, rising, of weights whose copies on the ranks of a joined target differ.
Diagnosis Blame(const MeasuredRuns& runs, Evidence evidence, const Selection& selection, History& history,
                std::span<const size_t> strays = {});

}  // namespace opdiff
