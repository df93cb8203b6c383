#pragma once

#include <string>
#include <vector>

#include "match/mapping.h"
#include "match/pairing.h"

// A link gives one value of the target another partner than its slot would, or none.
namespace opdiff {

// What a data mapping calls a value: its file less the extension, else its own name. Valid while `scratch` is.
std::string_view RowName(const Run& run, const Value& value, std::string& scratch);

// Those that a data mapping lists. A row whose partner the golden lacks gets none.
std::vector<ValuePair> DataLinks(const Run& target, const Run& golden, MappingFile& rows);

// Those that an API mapping lists for the operators that it renamed. `entries` has an item for each target operator.
std::vector<ValuePair> ApiLinks(const Pairing& pairing, std::span<MappingEntry* const> entries, MappingFile& apis);

// Between the parameters and keywords that MindSpore and PyTorch name differently.
std::vector<ValuePair> SynonymLinks(const Pairing& pairing);

// Of two links for one value the later holds. A golden value may end up in several pairs, and in those of an operator
// that is not its own operator's partner.
void ApplyLinks(const Run& target, const Run& golden, std::span<const ValuePair> links, Pairing& pairing);

}  // namespace opdiff
