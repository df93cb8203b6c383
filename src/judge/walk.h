#pragma once

#include <optional>
#include <set>
#include <vector>

#include "judge/edges.h"
#include "judge/expectation.h"
#include "run/operators.h"

namespace opdiff {

// What is known of an operator once its inputs are judged.
struct OpRecord {
  double input_error = kUnknown;
  double level = 0;  // These two are of the Flow that it received.
  double floor = 0;
  bool encloses = false;    // It may be more than one kernel.
  bool blamed = false;      // It, or something in it, has a finding.
  bool tainted = false;     // A finding reaches one of its values.
  bool rearranged = false;  // Its weights hold what another operator does on the other side.
};

// The state of the walk over the target. The rules read it, and give their answers through it.
class Walk {
 public:
  Walk(const MeasuredRuns& runs, const Evidence& evidence, const History& history, Judgement& judgement);

  // For each operator, and within it for each value: Approach, a rule, and Leave with its answer.
  void Enter(size_t op);
  void Approach(const MeasuredPair& item);
  void Leave(const MeasuredPair& item, const Assessment& assessment);
  // Accounts for the outputs that are far off.
  History Close();

  const MeasuredRuns& runs() const { return runs_; }
  const Evidence& evidence() const { return evidence_; }
  const Expectation& expectation() const { return expectation_; }
  const Training& training() const { return training_; }
  const Edges& edges() const { return edges_; }
  // What a value gets that is off because of the rank's earlier steps.
  const std::optional<Assessment>& EarlierFault() const {
    judgement_.needs_history = true;
    return history_.taint;
  }
  const Assessment& AssessmentOf(size_t index) const { return judgement_.values[index]; }
  bool compiled() const { return runs_.target.compiled; }
  bool has_tree() const { return has_tree_; }
  bool has_calls() const { return has_calls_; }
  bool seen_output() const { return seen_output_; }
  // Whether an operator has made integers from floats that differ.
  bool seen_choice() const { return seen_choice_; }
  // Whether rounding has tipped one.
  bool tipped() const { return tipped_; }
  // Whether each such choice was made among experts.
  bool routed() const { return routed_; }
  // The largest share of rows that a choice which the dump shows has sent another way.
  double moved_share() const { return moved_share_; }
  bool HasFault() const { return judgement_.Fails(); }
  bool Blamed(size_t op) const { return records_[op].blamed; }

  // Of the operator in hand.
  size_t index() const { return op_; }
  const OpPair& pair() const { return runs_.pairing.ops[op_]; }
  const Operator& op() const { return runs_.target.ops[op_]; }
  Propagation propagation() const { return op().traits->propagation; }
  OpRecord& record() { return records_[op_]; }
  const OpRecord& record() const { return records_[op_]; }
  // Null in the forward pass, or if it was not dumped.
  const OpRecord* forward_record() const;
  // It is the operator in hand, if it has no other forward record.
  const Operator& forward_op() const { return runs_.target.ops[forward_[op_] == kNoIndex ? op_ : forward_[op_]]; }
  const std::vector<Flow>& inputs() const { return inputs_; }
  const Flow& received() const { return received_; }
  bool IsWeight(const Value& value) const { return compiled() ? value.role == Role::kParameter : op().IsWeight(value); }
  // Whether its record leaves out some of what it works from, or the golden's spells that otherwise.
  bool opaque() const { return opaque_; }

  // Of the value in hand.
  const Flow& arriving() const { return arriving_; }
  // All that it could have come from, even unseen.
  const Flow& Before() const;
  LimitCheck CheckOf(const MeasuredPair& item, Allowance allowance) const;
  // What it gets if a fault or an ignored operator before it accounts for it.
  std::optional<Assessment> Inherited(const MeasuredPair& item, const LimitCheck& check) const;
  // What follows for it, if the same tensor was met before.
  std::optional<Assessment> SeenBefore(const MeasuredPair& item, const LimitCheck& check);
  // Whether a tipped choice may have moved some of its rows, or padding that its shape does not show.
  bool RowsMoved(const MeasuredPair& item) const {
    return arriving_.moved != Moved::kNothing &&
           (tipped_ || arriving_.moved > Moved::kRows ||
            !(runs_.measurements.padding.Fits(item.value()) || op().phase == Phase::kParameterGradient));
  }
  bool HoldsCodes(const MeasuredPair& item) const;
  // Whether the changes of scale on the way to this output add up to more than rounding could make.
  bool Drifts(const MeasuredPair& item) const;

  Assessment Accept(const MeasuredPair& item, const LimitCheck& check, Reason reason = Reason::kNone);
  Assessment Tip(const LimitCheck& check, Moved moved, Reason reason = Reason::kAfterCloseCall);
  // For a scalar that follows from a tipped choice, as a count does.
  Assessment Follow(Moved moved);
  // The value is off because of an earlier step.
  Assessment CarryOver(const LimitCheck& check);
  // Blames the operator in hand, unless `fault` names another. One that already has a fault gets no second, but for a
  // weight.
  Assessment Report(const MeasuredPair& item, const LimitCheck& check, Fault fault);
  // Reports a value that had passed, once.
  void ReportEarlier(const MeasuredPair& item, const LimitCheck& check, Fault fault);
  // Adds a fault that shows at a value which has passed.
  void Overrule(Fault fault);
  // Blames the operator of the sound tensor `narrow` for how far off `ruined` is. Both are indices into the Pairing.
  void ReportPrecision(uint32_t narrow, uint32_t ruined);

  // A scalar of the operator in hand that differs. It is blamed only if an output turns out wrong.
  void Suspect(const MeasuredPair& argument);
  const ValuePair* suspect() const { return suspect_; }

 private:
  Flow FlowOf(const MeasuredPair& item, const Assessment& assessment) const;
  void Account(const MeasuredPair& item, Flow& flow) const;
  std::optional<double> OwnGain(const MeasuredPair& item, Moved moved) const;
  double GainDeviation(const MeasuredPair& item, double gain, double share) const;
  void AddDrift(const MeasuredPair& item, Flow& flow) const;
  // Whether it is a result of a call outside all modules, which is an end unless a later operator takes it in.
  bool IsLooseCall(const MeasuredPair& item) const;
  void TakeIn(const MeasuredPair& input);
  bool IsEnd(const MeasuredPair& item) const;
  const RankFault* RankFaultBehind(const Fault& fault) const;

  void ReportLoneGradients();
  void ReportOwnEvidence();
  void AccountForEnd(const MeasuredPair& item, const Flow& flow);

  const MeasuredRuns& runs_;
  const History& history_;
  const Evidence& evidence_;
  Judgement& judgement_;
  Training training_;
  Expectation expectation_;
  Edges edges_;
  std::vector<OpRecord> records_;
  std::vector<uint32_t> forward_;
  std::vector<bool> used_;  // In a graph, by value id.
  std::set<uint32_t> reported_;
  std::vector<std::pair<uint32_t, Flow>> ruined_;  // The outputs of the run that are far off, and passed.
  uint32_t coarse_choice_ = kNoIndex;              // The first tipped choice for which IsCoarse holds.
  Flow last_gradient_;                             // Of the last backward record.
  size_t last_forward_op_ = 0;
  bool seen_gradient_ = false;
  bool has_tree_ = false;
  bool has_calls_ = false;
  bool seen_output_ = false;
  bool seen_choice_ = false;
  bool tipped_ = false;
  bool routed_ = true;
  double moved_share_ = 0;

  size_t op_ = 0;
  const ValuePair* suspect_ = nullptr;
  std::vector<Flow> inputs_;
  Flow received_;
  bool opaque_ = false;

  Flow arriving_;
  const Edges::Known* same_as_ = nullptr;
  Moved moved_ = Moved::kNothing;
  bool accepted_ = false;
};

}  // namespace opdiff
