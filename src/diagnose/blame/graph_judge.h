#pragma once

#include <set>

#include "diagnose/blame/excuses.h"
#include "diagnose/blame/flow.h"

namespace opdiff {

// Judges the values of a run that has edges. An error is excused, or inherited, only from what flows into its
// operator, so a fault on one branch hides none on another.
class GraphJudge {
 public:
  GraphJudge(Ledger& ledger, const Excuses& excuses);

  // For each value of the ledger's operator, in this order. Between them the other judges may use the ledger.
  void Approach(const Item& item);
  // Nothing unless the value overflows, and is blamed or excused for that.
  std::optional<Assessment> JudgeOverflow(const Item& item);
  // The two sides differ.
  Assessment Judge(const Item& item);
  void Leave(const Item& item, const Assessment& assessment);

 private:
  Assessment JudgeConstant(const Item& item);
  Assessment JudgeArriving(const Item& item);
  Assessment JudgeResult(const Item& item);

  // Whether an earlier fault cannot account for the output, given the relative error that its inputs pass on.
  bool OutgrowsInputs(const Gauge& gauge, double passed_on) const;
  Gauge GaugeOf(const Item& item, const Flow& from, double baseline) const;
  bool WithinRounding(const Item& item, const Flow& from, const Gauge& gauge) const;
  // Whether the value in hand holds the codes of quantized floats.
  bool HoldsCodes(const Item& item) const;
  // Blames what is unchecked on the way to this value: an overflow, a constant, or else the operator `culprit`.
  Assessment Convict(const Item& item, const Flow& from, Cause cause, double expected, size_t culprit);
  Assessment ReportOverflow(const Item& item, double expected);

  Ledger& ledger_;
  const Excuses& excuses_;
  const MeasuredRuns& runs_;
  double floor_;
  std::vector<Flow> flows_;              // By the id of an output.
  std::vector<uint32_t> makers_;         // The operator of each.
  std::set<const ValuePair*> reported_;  // Constants.
  Flow unknown_;                         // All that has flowed so far, for an input whose producer is not known.

  // Of the operator in hand.
  size_t op_ = SIZE_MAX;
  Response response_ = Response::kRelative;
  std::vector<Flow> inputs_;
  Flow received_;
  Flow arriving_;  // At the value in hand.
};

}  // namespace opdiff
