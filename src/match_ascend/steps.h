#pragma once

#include "match_ascend/pair.h"
#include "read/ascend/draft.h"

// The steps of PairSides.
namespace opdiff::ascend {

// `rules` lead to a quantized model, and `quantization` from there to the original. Now they lead all the way.
void FollowQuantization(const Rules& quantization, Rules& rules);

// Makes `rules` lead to the operators of another build of the same model.
void FollowOtherBuild(const Rules& other, Rules& rules);

// Makes the two runs, `partners`, `sources` and `pairing`. The dumps and the rules must be in `runs` already.
void AssembleRuns(const Draft& draft, const PairingOptions& options, DumpRuns& runs);

// Says which operators have no dump or no golden, and whether the model's outputs are compared.
void NoteCoverage(const Draft& draft, DumpRuns& runs);

}  // namespace opdiff::ascend
