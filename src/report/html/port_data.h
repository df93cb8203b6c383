#pragma once

#include "diagnose/diagnosis.h"
#include "formats/text/json_text.h"

namespace opdiff::html {

// Where the pairs of two implementations lie in each, and how far off each token is along the model. It is null for
// other runs.
Json PortJson(const MeasuredRuns& runs, const Diagnosis& diagnosis, WorkerPool& pool);

}  // namespace opdiff::html
