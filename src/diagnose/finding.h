#pragma once

#include "diagnose/diagnosis.h"

namespace opdiff {

// A finding against `op`, shown by the pair `shown`, with all that the runs and the difference say filled in.
Finding MakeFinding(const Run& target, const OpPair& op, const ValuePair& shown, const Difference& difference,
                    Cause cause);

}  // namespace opdiff
