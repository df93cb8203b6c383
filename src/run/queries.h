#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

#include "run/run.h"

namespace opdiff {

// The first tensor of a role, or null.
const Value* FirstTensor(const Operator& op, Role role);

// Whether any operator is known to lie in a module.
bool HasModuleTree(const Run& run);

// The outermost module around the first operator, or that operator. The run must not be empty.
uint32_t RootOf(const Run& run);

// Whether the operator lies among the experts of a mixture, where the choice of experts may not be dumped.
bool AmongExperts(const Run& run, const Operator& op);

// For each operator, the forward record of the same call: itself, or kNoIndex if it was not dumped.
std::vector<uint32_t> ForwardRecords(const Run& run);

}  // namespace opdiff
