#pragma once

#include "compare/record.h"
#include "diagnose/settings.h"
#include "models/onnx/pair.h"

namespace opdiff {

// Takes one pair of measured runs to its diagnosis and its record.
class JudgedRuns {
 public:
  // Gathers the evidence. `inspection` is for runs of ONNX models, which can be asked more than a dump can.
  JudgedRuns(const MeasuredRuns& runs, const Settings& settings, WorkerPool& pool,
             const Inspection* inspection = nullptr);

  // False if Judge gives the same whatever the rank's earlier steps were.
  bool NeedsHistory() const;
  // Call one of these two, once. Both bring `history` up to date.
  void Skim(History& history);
  UnitRecord Judge(History& history, const Completer& complete = {});

  const Diagnosis& diagnosis() const { return diagnosis_; }

 private:
  const MeasuredRuns& runs_;
  const Settings& settings_;
  WorkerPool& pool_;
  const Inspection* inspection_;
  Selection selection_;
  Diagnosis diagnosis_;
};

}  // namespace opdiff
