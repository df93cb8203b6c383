#pragma once

#include <span>

#include "read/ascend/rules.h"

// The steps that the functions of rules.h share.
namespace opdiff::ascend {

// The operators, with their edges resolved through subgraphs, and the model's outputs.
Rules LoadOps(const CompiledModel& model, std::optional<int64_t> batch);

// Equal for the operators of one group.
std::string GroupKey(const RuleOp& op);

// Numbers the groups by first appearance among `ops`.
void FormGroups(std::span<const uint32_t> ops, Rules& rules);

// Sets each output's `origin` from the `own` ones.
void TraceCopies(Rules& rules);

}  // namespace opdiff::ascend
