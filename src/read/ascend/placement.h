#pragma once

#include "read/ascend/dump_set.h"
#include "read/ascend/rules.h"

// A device leaves some tensors out of a header without a trace: unused outputs, empty tensors, those in on-chip memory
// and those on the user's blacklist. The later ones move up, and these functions give them their true indices again.
// A tensor that could have several is dropped, as a loss.
//
// A graph gives the outputs 128, 4 and 128 elements. A header with 128 and 128 then holds outputs 0 and 2. One with
// just 128 holds output 0 or 2, unless the graph marks the other as unused, or a reader has its address.
namespace opdiff::ascend {

void PlaceByGraph(const Rules& rules, DumpSet& dumps);

// Goes by another dump of the same operator, where that holds more tensors. `fuller` gives it, or null.
void PlaceBySizes(const std::function<const Record*(const Record&)>& fuller, DumpSet& dumps);

}  // namespace opdiff::ascend
