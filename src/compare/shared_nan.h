#pragma once

#include <optional>

#include "diagnose/diagnosis.h"

// NaN and infinity that both runs have in the same places. They agree, but no fault can show in them.
namespace opdiff {

// Whether a pair that passed has some, outside masks and unwritten memory.
bool SharesNan(const MeasuredRuns& runs, const Diagnosis& diagnosis, size_t pair_index);

// The pair from which on no float result holds a number, if the runs end so. Checkpoints have no end, so of them it
// takes every tensor. Of a graph, it is any such tensor that nothing reads.
std::optional<size_t> StartOfBlankEnd(const MeasuredRuns& runs, const Diagnosis& diagnosis);

}  // namespace opdiff
