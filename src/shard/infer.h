#pragma once

#include "shard/side.h"

namespace opdiff::shard {

// Gives every cell of two sides, whose partners are known, its form. Returns the patterns of the rules that matched no
// tensor. Throws Error if a rule does not fit a tensor's shards.
std::vector<std::string> InferForms(Side& target, Side& golden, const std::vector<ShardSettings::Rule>& rules);

}  // namespace opdiff::shard
