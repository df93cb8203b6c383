// A row-parallel layer adds its bias after the all-reduce, where a whole one adds it to the product. So a partial sum
// is compared with the bias added.

#pragma once

#include "shard/side.h"

namespace opdiff::shard {

struct LateBias {
  const Cell* cell = nullptr;  // Null if the partner has no bias either.
  bool lacking = false;        // The operator was not given it, so its output cannot hold it.
};

// For the first output of a row that has a partner.
LateBias FindLateBias(const Side& side, size_t row);

// Makes a bias that the row lacks an argument of it, to be compared with the partner's. Returns the cell that holds it.
const Cell* AdoptBias(Side& side, Row& row, const Cell& bias);

// Notes a gap where a sum was given the other side's bias, and nothing that follows shows that this side adds it.
void NoteBorrowedBias(Side& side);

// Whether each of several ranks gave the operator the same bias, which is not zero.
bool AddsBiasOnEachRank(const Row& row);

// A partial sum that adds up to the golden is healthy only if the ranks go on to add it up. One that they use as it
// is becomes a replica, and so a finding.
void RequireReductions(Side& side);

// Notes a bias that each rank adds to its partial sum, and a weight that is sliced unlike its twins in other layers.
void CheckWeights(Side& side);

// Checks each all-reduce against the sum of what went in, and notes those that fail. One that may only have
// run in groups that we do not know gets a warning or a gap.
void CheckAllReduces(Side& side);

}  // namespace opdiff::shard
