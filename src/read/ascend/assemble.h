#pragma once

#include "read/ascend/draft.h"
#include "read/ascend/runs.h"

namespace opdiff::ascend {

// Makes the two runs, `partners` and `sources`. The dumps and the rules must be in `runs` already.
void AssembleRuns(const Draft& draft, const PairingOptions& options, DumpRuns& runs);

// Says which operators of the graph have no dump or no golden, and whether the model's outputs are compared.
void NoteCoverage(const Draft& draft, DumpRuns& runs);

// For two devices of one build: says which operators and outputs only one of them has dumped.
void NoteOneSided(DumpRuns& runs);

}  // namespace opdiff::ascend
