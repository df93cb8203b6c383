#pragma once

#include <span>

#include "diagnose/diagnosis.h"
#include "diagnose/settings.h"
#include "judge/training.h"

namespace opdiff {

// Walks the target along its edges, gives each value its state, and finds a fault wherever an error starts. It reads
// no tensor. docs/diagnosis.md has the rules, and limits.h the numbers.
//
// Take y = x + gelu(a), where a is 0.3% off in bfloat16. Then gelu's output may be 3 x (0.3% + 0.4%) off. Beyond that
// gelu is blamed, unless a replay clears it. Its error flows on to y, which inherits it, but not to other users of x.
//
// `history` comes from the rank's earlier steps, and is brought up to date.
Judgement JudgeRuns(const MeasuredRuns& runs, const Evidence& evidence, const Selection& selection, History& history);

}  // namespace opdiff
