

#pragma once

#include <functional>
#include <memory>

#include "base/worker_pool.h"
#include "match/pairing.h"
#include "shard/side.h"

namespace opdiff::shard {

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
