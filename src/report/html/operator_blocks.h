#pragma once

#include <string>
#include <vector>

#include "diagnose/diagnosis.h"

namespace opdiff::html {

// Packs all operators and tensors of a pairing, on all cores. Each block has a table of operators and one of their
// tensors. page/run.js reads them.
std::vector<std::string> PackOperators(const MeasuredRuns& runs, const Diagnosis& diagnosis, WorkerPool& pool);

}  // namespace opdiff::html
