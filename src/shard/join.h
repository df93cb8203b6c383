// Whether the ranks in hand are all of a run.

#pragma once

#include <functional>
#include <memory>

#include "base/worker_pool.h"
#include "match/pairing.h"
#include "shard/side.h"

namespace opdiff::shard {

// Throws Error if a number is missing, or a rank could not be read in full.
void RequireWholeRanks(const Side& side);

// Throws Error, with shapes, if the two sides' shards do not add up to the same tensors.
void RequireFit(const Side& target, const Side& golden);

// Notes a rank that stops early, and layers at the end that the other side has no stage for.
void NoteMissingWork(Side& side, const Side& other);

// "the shards, [8, 32] on ranks 0 and 1, fit no layout of the golden's [24, 32]".
std::string MisfitText(const Cell& cell);

// One step of one side.
struct Ranks {
  std::string origin;       // For messages.
  std::vector<Rank> ranks;  // By number. Never empty.
};

using Pairer = std::function<Pairing(const Run& target, const Run& golden)>;

// Makes one whole run of each side, the target's first, so that tensors which stand for each other have one shape.
// Throws Error if the ranks fit no layout.
std::pair<Run, Run> Join(Ranks target, Ranks golden, const ShardSettings& settings, const Pairer& pair,
                         WorkerPool& pool);

// Takes the partner from each value that is a rank's own affair.
void UnpairLocalValues(const Run& target, const Run& golden, Pairing& pairing);

// Whether the operators from this one on only complete a joined run's results, as an all-reduce of gradients does.
bool IsEpilogue(const Run& run, size_t first);

}  // namespace opdiff::shard
