#pragma once

#include <string>

#include "compare/result.h"

namespace opdiff {

// What the user should try about a finding. Empty if there is nothing to suggest.
std::string NextStep(const Finding& finding, const Result& result);

}  // namespace opdiff
