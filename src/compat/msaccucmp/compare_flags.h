#pragma once

#include "compat/given_flags.h"
#include "compat/msaccucmp/flags.h"

// The parts of the parser. Each throws Error for a mistake.
namespace opdiff::msaccucmp {

CompareFlags CompareFlagsOf(const Given& given);

// The three rule files. msprobe's flags for them have the same long names.
GraphPaths GraphsOf(const Given& given);

// From -alg, -c and -a. It lists the scripts, and runs none.
std::vector<Algorithm> AlgorithmsOf(const Given& given);

// From -i or -o.
std::optional<TensorChoice> TensorChoiceOf(const Given& given);

enum class Inputs : uint8_t { kFolders, kArrays, kHdf5 };

// Goes by the names, as msaccucmp does.
Inputs InputsOf(const Path& target, const Path& golden);

}  // namespace opdiff::msaccucmp
