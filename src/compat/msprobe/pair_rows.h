#pragma once

#include "base/file.h"
#include "match/mapping.h"
#include "match/pairing.h"

namespace opdiff::msprobe {

// Pairs by name, as -fm and the mappings change it. Unlike in msprobe, every option that is given takes part: the layer
// mapping pairs first, the names pair what it left, and the data mapping has the last word.
Pairing PairRows(const Run& target, const Run& golden, bool fuzzy, Mappings& mappings);

// Writes each target row with its partner, or N/A, as a file for -dm.
void WriteDataMapping(const Run& target, const Run& golden, const Pairing& pairing, const Path& path);

}  // namespace opdiff::msprobe
