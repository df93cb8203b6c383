#pragma once

#include <span>
#include <vector>

#include "match/likeness.h"
#include "match/pairing.h"

namespace opdiff {

// Indices of operators, in their run's order.
using OpList = std::span<const uint32_t>;

// The partners found so far, while two runs are aligned.
struct Alignment {
  Alignment(const Run& target_run, const Run& golden_run);

  bool TargetFree(uint32_t index) const { return partners[index].golden == kNoIndex; }
  bool GoldenFree(uint32_t index) const { return target_of[index] == kNoIndex; }
  bool Hinted(uint32_t target_index) const {
    return target_index != kNoIndex && partners[target_index].reason == PairReason::kMapping;
  }
  // Any former partners of the two become free. It does nothing if a mapping paired either.
  void Pair(uint32_t target_index, uint32_t golden_index, PairReason reason);

  const Run& target;
  const Run& golden;
  std::vector<Features> target_features;
  std::vector<Features> golden_features;
  std::vector<Partner> partners;    // By target operator.
  std::vector<uint32_t> target_of;  // By golden operator.
};

// Pairs the free operators of two lists in order. Those already paired with each other keep the lists in step.
void PairInOrder(OpList target, OpList golden, Alignment& alignment);

// Re-pairs operators that ran in another order, such as the key projection before the query's, by their inputs.
void PairMoved(OpList target, OpList golden, Alignment& alignment);

// Pairs a free call with the last of several free calls on the other side that do its work.
void PairFused(OpList target, OpList golden, Alignment& alignment);

}  // namespace opdiff
