#pragma once

#include "match/mapping.h"
#include "match/pairing.h"

namespace opdiff {

// Aligns two runs. The operators that an entry of a mapping file speaks of pair first, and stay paired. Parameters and
// keywords pair across MindSpore's and PyTorch's names.
Pairing AlignWithHints(const Run& target, const Run& golden, Mappings& mappings);

}  // namespace opdiff
