#include "compare/tally.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "base/text.h"

namespace opdiff {
namespace {

bool WasCompared(State state) { return state <= State::kInherited; }

void CountValues(const MeasuredRuns& runs, const Diagnosis& diagnosis, Result& result) {
  size_t largest = SIZE_MAX;
  for (const OpPair& op : runs.pairing.ops) {
    bool compared = false;
    bool inherits = false;
    bool faulty = false;
    for (const ValuePair& pair : runs.pairing.ValuesOf(op)) {
      const size_t index = runs.pairing.IndexOf(pair);
      const State state = diagnosis.values[index].state;
      faulty = faulty || state == State::kFaulty;
      const Reason reason = diagnosis.values[index].reason;
      result.identical = result.identical && state != State::kRounding &&
                         (reason == Reason::kNone || reason == Reason::kByUser || reason == Reason::kUnwritten ||
                          (reason == Reason::kOtherForm && !pair.HasTensor()));
      if (!pair.HasTensor() || IsEdgeOnly(pair)) continue;
      compared = compared || WasCompared(state);
      inherits = inherits || state == State::kInherited;

      Counts& counts = result.counts;
      ++(WasCompared(state)             ? counts.compared
         : state == State::kIgnored     ? counts.ignored
         : state == State::kNotCompared ? counts.not_compared
         : state == State::kTargetOnly  ? counts.target_only
                                        : counts.golden_only);
      if (state != State::kRounding ||
          (reason != Reason::kNone && reason != Reason::kReplayed && reason != Reason::kTolerance))
        continue;
      const double error = DifferenceOf(runs.pairing, runs.measurements, index).error;
      if (error > result.largest_error && std::isfinite(error)) {
        result.largest_error = error;
        largest = index;
      }
    }
    result.operators += compared ? 1 : 0;
    result.inheriting += inherits && !faulty ? 1 : 0;
  }
  if (largest != SIZE_MAX) result.largest_error_tensor = runs.target.NameOf(*runs.pairing.values[largest].target);
}

}  // namespace

std::string SkipReason(const MeasuredRuns& runs, size_t pair_index) {
  if (const auto* unreadable = runs.measurements.Get<Unreadable>(pair_index)) return unreadable->message;
  const ValuePair& pair = runs.pairing.values[pair_index];
  if (pair.other_layout) {
    return "its elements are in another order than the golden's, and its statistics are NaN or missing; compare runs "
           "that stay finite, or leave it out with --ignore";
  }
  if (runs.measurements.basis == Detail::kElements) {
    return Format(
        "the {} names no file for it; dump all inputs and outputs with task \"tensor\" (tensors=True in Python)",
        pair.target->file.empty() ? "target" : "golden");
  }
  if (pair.target->HasStatistics() && pair.golden->HasStatistics())
    return "both sides hold NaN, which hides all else from the statistics; dump with task \"tensor\" (tensors=True in "
           "Python)";
  return Format("the {} has no statistics for it; dump with task \"tensor\" (tensors=True in Python)",
                pair.target->HasStatistics() ? "golden" : "target");
}

void Tally(const MeasuredRuns& runs, const Diagnosis& diagnosis, Result& result) {
  ++result.runs;
  result.basis = std::min(result.basis, runs.measurements.basis);
  result.loose = result.loose && runs.target.saved_by_hand;
  if (!result.precision) result.precision = diagnosis.evidence.precision;
  result.quantized = result.quantized || diagnosis.evidence.quantization_noise > 0 ||
                     diagnosis.evidence.quantizing_graph || diagnosis.evidence.quantized_regions;
  result.counts.not_compared += diagnosis.evidence.hidden_values;
  for (const Run* run : {&runs.target, &runs.golden}) {
    AddMessages(run->gaps, result.gaps);
    AddMessages(run->warnings, result.warnings);
    if (run->sharding) AddLayout(run->sharding->layout, result.layouts);
  }

  CountValues(runs, diagnosis, result);
}

}  // namespace opdiff
