#pragma once

#include <optional>
#include <string>
#include <vector>

#include "diagnose/diagnosis.h"
#include "models/onnx/replay.h"
#include "models/quality.h"

namespace opdiff {

// One form of the target's graph on one sample: paired with the golden's, measured and replayed.
class Inspection {
 public:
  // The golden must outlive it.
  Inspection(Recording target, const Recording& golden, const NamePairs& certain, const Settings& settings,
             OnnxRuntime& runtime, WorkerPool& pool);
  Inspection(const Inspection&) = delete;
  Inspection& operator=(const Inspection&) = delete;

  const PairedGraphs& graphs() const { return graphs_; }
  const Replays& replays() const { return replays_; }
  MeasuredRuns& runs() { return graphs_.runs(); }
  bool quantized() const;
  // The main node of the first region that fails its replay.
  std::optional<std::string> FirstFailure() const;
  // How many of the golden's tensors have a partner.
  double PairedShare() const;
  // Nodes in branches, bodies and functions, and values that are not tensors.
  uint64_t HiddenValues() const;
  std::vector<std::string> HiddenNotes() const;

  // Puts the replays in place of any others.
  void AddTo(Evidence& evidence) const;
  // Moves each finding to the node that does its region's work, and says what differs there.
  void Explain(Diagnosis& diagnosis, WorkerPool& pool) const;
  // The tensor that shows a finding.
  std::string TensorOf(const Finding& finding) const;
  void AddCosts(ModelQuality& quality) const;

 private:
  void AddWrongShapes(Diagnosis& diagnosis) const;
  void Explain(Finding& finding, WorkerPool& pool) const;

  Recording target_;
  PairedGraphs graphs_;
  Replays replays_;
};

}  // namespace opdiff
