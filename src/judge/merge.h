#pragma once

#include <vector>

#include "diagnose/diagnosis.h"

namespace opdiff {

// Makes one finding of each fault that recurs: at one line of the model, in the calls of one kind of operator, in later
// steps, on other ranks or on other samples. The first stands for the rest, and lists them as its places. The findings
// come in the order of their runs.
std::vector<Finding> MergeFindings(std::vector<Finding> findings);

}  // namespace opdiff
