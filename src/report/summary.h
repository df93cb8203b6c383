#pragma once

#include <string>
#include <vector>

#include "compare/result.h"
#include "formats/text/json_text.h"

namespace opdiff {

// The text of summary.json. Its keys are a promise: add to them, but change none.
std::string RenderSummary(const Result& result);

// Its `counts` and its `warnings`.
Json CountsJson(const Counts& counts);
std::vector<std::string> GapsAndWarnings(const Result& result);

}  // namespace opdiff
