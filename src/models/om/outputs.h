#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/ascend/dump.h"
#include "models/om/model.h"

namespace opdiff {

// ais_bench fails on an output without axes, and on one of a type that NumPy lacks, such as bfloat16.
bool RunnerSavesOutputs(const OmModel& model);

// What that operator left in one of the folders of a run.
std::optional<ascend::Dump> FindDump(const std::string& op, const std::vector<Path>& folders);

// An output of the model, from the dump of the operator that made it. Null if there is none.
TensorPtr DumpedOutput(const OmModel& model, size_t output, const std::vector<Path>& folders);

}  // namespace opdiff
