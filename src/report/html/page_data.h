// The parts of the page's data that are plain JSON.

#pragma once

#include <string>
#include <vector>

#include "compare/compare.h"
#include "diagnose/diagnosis.h"
#include "diagnose/inside.h"
#include "formats/text/json_text.h"

namespace opdiff::html {

Json StackJson(const CallSite& stack);

// Where a run's findings lie, and the inside of its tensors. It is apart from the operators, which are slower to read.
Json RunHeadJson(const MeasuredRuns& runs, const Diagnosis& diagnosis, const std::vector<Inside>& insides,
                 const Json& port);

// The verdict, the findings and the gaps, in the screen's words.
Json ResultJson(const Result& result);

// Packs all operators and tensors of a pairing, on all cores. Each block has a table of operators and one of their
// tensors. page/run.js reads them.
std::vector<std::string> PackOperators(const MeasuredRuns& runs, const Diagnosis& diagnosis, WorkerPool& pool);

}  // namespace opdiff::html
