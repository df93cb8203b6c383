// Holds the target's settings to the golden's, and to its own tensors.

#pragma once

#include "run/run.h"

namespace opdiff::weights {

// Each setting that is wrong becomes a value of both runs, such as "config.rope_theta". This moves their operators, so
// it must come before they are paired.
void AddOtherSettings(Run& target, Run& golden);

}  // namespace opdiff::weights
