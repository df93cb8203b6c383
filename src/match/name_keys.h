#pragma once

#include "match/keys.h"
#include "match/mapping.h"

namespace opdiff {

struct NameKeys {
  Keys keys;
  std::vector<MappingEntry*> api_entries;  // For each target operator, the entry that renamed it, or null.
};

// Keys operators by their names less the call number, after the cell and API mappings have renamed the target's.
NameKeys KeysByName(const Run& target, const Run& golden, Mappings& mappings);

}  // namespace opdiff
