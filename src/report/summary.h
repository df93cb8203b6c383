#pragma once

#include <string>

#include "compare/result.h"

namespace opdiff {

// The text of summary.json. Its keys are a promise: add to them, but change none.
std::string RenderSummary(const Result& result);

}  // namespace opdiff
