#pragma once

#include <functional>
#include <string>

#include "diagnose/diagnosis.h"

namespace opdiff::html {

// Packs all operators and tensors of a pairing, on all cores, and passes the blocks to `write` in order. Each has a
// table of operators and one of their tensors. page/run.js reads them.
void WriteOperatorBlocks(std::string_view name, const MeasuredRuns& runs, const Diagnosis& diagnosis, WorkerPool& pool,
                         const std::function<void(const std::string&)>& write);

}  // namespace opdiff::html
