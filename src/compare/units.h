#pragma once

#include <functional>
#include <span>

#include "compare/conclusion.h"
#include "compare/hints.h"
#include "models/model_pair.h"

namespace opdiff {

// What the two paths hold.
struct Sides {
  Source target;
  Source golden;
};

// Throws Error if one holds nothing to compare. Not for models.
Sides FindSides(const CompareOptions& options);

// Throws Error if nothing pairs.
Plan MakePlan(const Sides& sides, const CompareOptions& options);

// Sorted, and each once.
std::vector<int64_t> RanksOf(const Source& source);

// The indices of a plan's pairs, by rank and then by step. Blame goes from one step of a rank to the next.
std::vector<std::vector<size_t>> UnitsByRank(const Plan& plan);

// Who is given what the units yield, on the calling thread and in their order.
struct UnitOutlets {
  RunsObserver observer;                   // Optional.
  std::function<void(UnitRecord)> record;  // After the observer, which sees no unit that cannot be read.
};

// Compares those pairs of the plan whose indices are listed, sorted; small ones several at a time. Where the blame of
// a step depends on earlier steps that are not listed, those are measured too, for that alone.
void CompareUnits(const Plan& plan, std::span<const size_t> units, const Settings& settings, const HintFiles& hints,
                  const UnitOutlets& outlets, WorkerPool& pool, Progress* progress);

// Each run of the plan's target is a unit. It is held to `options.golden_model` in lockstep, or else checked by itself.
void JudgeOneSide(const Plan& plan, const CompareOptions& options, HintFiles& hints, const UnitOutlets& outlets,
                  ModelQuality& quality, WorkerPool& pool, Progress* progress);

// Each sample is a unit. One that a model rejects becomes a gap, unless all are rejected.
void CompareSamples(ModelPair& models, const Settings& settings, const UnitOutlets& outlets, WorkerPool& pool,
                    Progress* progress);

// Judges runs that have no earlier step to go by, and hands them on at once. `inspector` may be null.
std::vector<Finding> JudgeInTurn(const MeasuredRuns& runs, const Settings& settings, const Inspector* inspector,
                                 const UnitOutlets& outlets, WorkerPool& pool);

}  // namespace opdiff
