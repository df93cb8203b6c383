#pragma once

#include "base/worker_pool.h"
#include "shard/side.h"

namespace opdiff::shard {

// Gives every cell of two sides, whose partners are known, its form. Returns the patterns of the rules that matched no
// tensor. Throws Error if a rule does not fit a tensor's shards.
std::vector<std::string> InferForms(Side& target, Side& golden, const std::vector<ShardSettings::Rule>& rules);

// A form is chosen by its first copy. This marks as a misfit each pair with another copy whose shards do not join.
void RequireEachCopy(Side& target);

// Reads every copy of each replica, and lets the one that is farthest from its partner stand for all.
void PickWorstCopies(Side& target, WorkerPool& pool);

// How far a cell in one of its picks is from its partner: infinite if a file cannot be read, or the sizes differ.
double ErrorOfPick(const Cell& cell, size_t pick, WorkerPool& pool);

// The partner's form that goes with this pick: its own member in the same place, where the two sides are in step.
Form PartnerFor(const Cell& cell, size_t pick);

}  // namespace opdiff::shard
