#pragma once

#include "shard/side.h"

// Whether the ranks in hand are all of a run.
namespace opdiff::shard {

// Throws Error if a number is missing, or a rank could not be read in full.
void RequireWholeRanks(const Side& side);

// Throws Error, with shapes, if the two sides' shards do not add up to the same tensors.
void RequireFit(const Side& target, const Side& golden);

// Notes a rank that stops early, and layers at the end that the other side has no stage for.
void NoteMissingWork(Side& side, const Side& other);

// "the shards, [8, 32] on ranks 0 and 1, fit no layout of the golden's [24, 32]".
std::string MisfitText(const Cell& cell);

}  // namespace opdiff::shard
