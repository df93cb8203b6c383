#pragma once

#include <string>
#include <vector>

#include "match/pairing.h"

namespace opdiff {

// The settings that only one of two calls of the same function is given, each as "is_causal is True, against the
// default in the golden". Those that the other call has under another name are left out, as are 0 and False, the usual
// defaults.
std::vector<std::string> LoneArguments(const Pairing& pairing, const OpPair& op);

}  // namespace opdiff
