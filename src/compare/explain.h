#pragma once

#include "compare/result.h"

namespace opdiff {

// Adds to the result the reasoning on each operator that the pattern names. Returns whether there was one.
bool Explain(const std::string& pattern, const MeasuredRuns& runs, const Diagnosis& diagnosis, Result& result);

}  // namespace opdiff
