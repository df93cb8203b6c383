#pragma once

#include <span>

#include "run/queries.h"
#include "shard/side.h"

// Which ranks share a tensor, a batch or a stage. It is told from their weights and from what those were applied to.
namespace opdiff::shard {

// Also takes the learnt matrix of a plain product for a weight.
bool IsWeight(const Operator& op, const Value& value);

// The operators at which a run applies its first layer: one for each micro-batch.
std::vector<uint32_t> StartsOfPasses(const Run& run);

// Whether the first ranks of two runs do different shares of the work.
bool LaidOutDifferently(const Run& target, const Run& golden);

// `other` are the ranks of the other side. Both throw Error, naming `origin`, if the ranks form no grid.
RankGrid InferGrid(std::span<const Rank> ranks, std::span<const Rank> other, const std::string& origin);
RankGrid StatedGrid(size_t ranks, const ShardSettings::Widths& widths, const std::string& origin);

}  // namespace opdiff::shard
