#pragma once

#include <optional>
#include <string>
#include <vector>

#include "diagnose/diagnosis.h"
#include "models/onnx/trial.h"
#include "models/quality.h"

namespace opdiff {

struct Replayed {
  RegionRun trial;
  Replay replay;
  bool bad_grid = false;  // Its scale is far from what the golden's values need.
};

// By the target's tensor.
using Replays = std::map<std::string, Replayed>;

// Runs each region of the target that differs on the golden's inputs. Pairs that turn out to hold the same thing in
// other forms are given up, and the regions around them run as one.
Replays ReplayRegions(PairedGraphs& graphs, const Settings& settings, OnnxRuntime& runtime, WorkerPool& pool);

// An output of the model as its user runs it, beside the same output of the graph that was inspected.
struct UntouchedOutput {
  std::string tensor;
  OutputQuality untouched;  // These two are against the golden.
  OutputQuality inspected;
  double distance = 0;  // Between the two.
  double limit = 0;     // The most error that the untouched run may have, given that of the inspected one.

  bool Unexplained() const { return Error(untouched) > limit; }
  // Of an integer output, the share of its elements that differ.
  static double Error(const OutputQuality& quality) {
    return quality.exact && quality.Top1() ? 1 - *quality.Top1() : quality.error;
  }
};

// One form of the target's graph on one sample: paired with the golden's, measured and replayed.
class Inspection final : public Inspector {
 public:
  // The golden must outlive it.
  Inspection(Recording target, const Recording& golden, const NamePairs& certain, const Settings& settings,
             OnnxRuntime& runtime, WorkerPool& pool);

  const PairedGraphs& graphs() const { return graphs_; }
  const Replays& replays() const { return replays_; }
  MeasuredRuns& runs() { return graphs_.runs(); }
  bool quantized() const;
  // The main node of the first region that fails its replay.
  std::optional<std::string> FirstFailure() const;
  // How many of the golden's tensors have a partner.
  double PairedShare() const;
  std::vector<std::string> HiddenNotes() const;

  // Holds the outputs of a run at that level, in which no node was watched, against the golden's and this graph's.
  const std::vector<UntouchedOutput>& MeasureUntouched(const StoredValues& untouched, Optimization level,
                                                       WorkerPool& pool);
  // A sentence, if watching the nodes moves an output notably.
  std::optional<std::string> WatchingNote() const;

  void AddTo(Evidence& evidence) const override;
  // Names the node that does the work of each fault's region, and says what differs there.
  std::vector<Insight> Describe(std::span<const Fault> faults, std::span<const Description> descriptions,
                                WorkerPool& pool) const override;
  // The target's name for a value of the Pairing.
  std::string TensorOf(size_t pair) const;
  void AddCosts(ModelQuality& quality) const;

 private:
  Insight Describe(const Fault& fault, const Description& description, WorkerPool& pool) const;

  Recording target_;
  PairedGraphs graphs_;
  Replays replays_;
  std::vector<UntouchedOutput> untouched_;
  Optimization level_ = Optimization::kNone;
};

}  // namespace opdiff
