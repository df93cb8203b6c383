// Knows the tensors of a checkpoint that change no result, and so need no partner.

#pragma once

#include "diagnose/diagnosis.h"

namespace opdiff::weights {

// Marks them as optional, among those that have no partner.
void ExcuseIdleTensors(MeasuredRuns& runs);

}  // namespace opdiff::weights
