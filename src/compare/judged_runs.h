#pragma once

#include "compare/conclusion.h"
#include "compare/measured_runs.h"
#include "compare/result.h"
#include "diagnose/settings.h"
#include "judge/training.h"

namespace opdiff {

// Whether it is an input that was not compared again, as it is just its producer's output.
inline bool IsEdgeOnly(const ValuePair& pair) { return !pair.Paired() && pair.Either().producer != kNoIndex; }

// How a tensor of a joined run was put together. It is empty for any other.
std::string LayoutOf(const MeasuredRuns& runs, const ValuePair& pair);

// Why a pair of tensors was not compared, with the remedy.
std::string SkipReason(const MeasuredRuns& runs, size_t pair_index);

// Takes one pair of measured runs to its diagnosis and its record.
class JudgedRuns {
 public:
  // Gathers the evidence. `inspector` is for runs of ONNX models, which can be asked more than a dump can.
  JudgedRuns(const MeasuredRuns& runs, const Settings& settings, WorkerPool& pool,
             const Inspector* inspector = nullptr);

  // Brings `history` up to date. It may be called again, with another.
  const Judgement& Judge(History& history);
  // Of the last judgement.
  UnitRecord MakeRecord();
  const Diagnosis& diagnosis() const { return diagnosis_; }

 private:
  const MeasuredRuns& runs_;
  const Settings& settings_;
  WorkerPool& pool_;
  std::unique_ptr<Inspector> of_ranks_;
  const Inspector* inspector_;
  Selection selection_;
  Diagnosis diagnosis_;
};

}  // namespace opdiff
