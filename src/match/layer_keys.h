#pragma once

#include "match/keys.h"
#include "match/mapping.h"

namespace opdiff {

// Keys operators by their place in the model, after a layer mapping has translated the target's.
Keys KeysByLayer(const Run& target, const Run& golden, MappingFile& layers);

}  // namespace opdiff
