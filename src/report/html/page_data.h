#pragma once

#include "compare/compare.h"
#include "diagnose/inside/gather.h"
#include "formats/text/json_text.h"

// The parts of the page's data that are plain JSON.
namespace opdiff::html {

Json StackJson(const CallSite& stack);

// Where a run's findings lie, and the inside of its tensors. It is apart from the operators, which are slower to read.
Json RunHeadJson(const MeasuredRuns& runs, const Diagnosis& diagnosis, const std::vector<Inside>& insides);

// The verdict, the findings and the gaps, in the screen's words.
Json ResultJson(const Result& result);

}  // namespace opdiff::html
