#pragma once

#include <bitset>
#include <optional>
#include <unordered_map>
#include <vector>

#include "diagnose/blame/expectation.h"
#include "diagnose/blame/lineage.h"
#include "diagnose/blame/saved_order.h"
#include "diagnose/nature.h"

namespace opdiff {

// A pair of values in hand.
struct Item {
  Item(const MeasuredRuns& runs, const ValuePair& values);

  const Value& value() const { return *pair.target; }
  Difference::Kind kind() const { return difference.kind; }
  bool Discrete() const;
  // Whether it has an error that rounding could explain.
  bool Gradual() const { return kind() == Difference::Kind::kNumeric && !Discrete(); }
  // The same pair of tensors, recorded again or reshaped, has the same error to many digits. That stands in for the
  // edges that a dump lacks.
  uint64_t Identity() const;

  const ValuePair& pair;
  size_t index;
  Difference difference;
};

// What is known of an operator once its inputs are judged.
struct OpRecord {
  double input_error = kUnknown;
  std::optional<Assessment> spoiled;  // What its outputs get because of its inputs, or of what it encloses.
  bool pristine = true;               // Its inputs are no worse than what came before any finding.
  bool finite = true;                 // No input has NaN or infinity on one side only.
  bool encloses = false;              // It may be more than one kernel.
  bool blamed = false;                // It, or something in it, has a finding.
  bool cleared = true;                // Each input is pristine, or has come along edges by sound steps.
};

// What a walk over the target has learnt so far. The judges read it, and give their answers through it.
class Ledger {
 public:
  Ledger(const MeasuredRuns& runs, const History& history, Diagnosis& diagnosis);

  void Enter(size_t op);
  void Record(const Item& item, const Assessment& assessment);
  // Gives a value that was recorded another assessment.
  void Revise(const Item& item, const Assessment& assessment) { diagnosis_.values[item.index] = assessment; }
  // In a graph, replaces what the order of operators suggests by what the edges bring to the value in hand.
  void Follow(const std::optional<Assessment>& spoiled, double input_error, bool finite);
  History Close() const;

  const MeasuredRuns& runs() const { return runs_; }
  const Evidence& evidence() const { return diagnosis_.evidence; }
  const Expectation& expectation() const { return expectation_; }
  const Lineage& lineage() const { return lineage_; }
  // Whether the walk must take the golden's order.
  bool follows_golden() const { return order_ && order_->follows_golden(); }
  const History& history() const { return history_; }
  bool independent() const { return expectation_.independent(); }
  bool has_calls() const { return has_calls_; }
  bool seen_output() const { return seen_output_; }
  // Whether an operator has made integers from floats that differ.
  bool seen_choice() const { return seen_choice_; }

  // Whether the user has ignored a value that differs in this way.
  bool WasIgnored(Difference::Kind kind) const { return ignored_kinds_[static_cast<size_t>(kind)]; }
  bool Blamed(size_t op) const { return records_[op].blamed; }

  // Of the operator in hand.
  size_t index() const { return op_; }
  const OpPair& pair() const { return runs_.pairing.ops[op_]; }
  const Operator& op() const { return runs_.target.ops[op_]; }
  const Nature& nature() const { return *nature_; }
  const OpRecord& record() const { return records_[op_]; }
  // Null in the forward pass, or if it was not dumped.
  const OpRecord* forward_record() const;

  // Set once something has gone wrong. Any later error without evidence of its own is put down to that.
  const std::optional<Assessment>& taint() const { return taint_; }
  // What this value gets if an earlier event accounts for it: one that spoiled the operator's inputs, or any. Only a
  // fault accounts for a NaN that appears from finite inputs.
  std::optional<Assessment> FromInputs(const Item& item, double expected) const;
  std::optional<Assessment> FromTaint(const Item& item, double expected) const;
  // What follows for this tensor, if it was met before and was not plainly sound.
  std::optional<Assessment> SeenBefore(const Item& item, double expected) const;

  Assessment Accept(const Item& item, double expected, Reason reason = Reason::kNone);
  Assessment Taint(const Assessment& cause);
  // Blames the operator in hand, or `culprit`. One that already has a finding gets no second, but for a weight.
  Assessment Report(const Item& item, Cause cause, double expected, size_t culprit = SIZE_MAX);
  Finding& last_finding() { return diagnosis_.findings.back(); }

  // A scalar of the operator in hand that differs. It is blamed only if an output turns out wrong.
  void Suspect(const Item& argument);
  bool has_suspect() const { return suspect_ != nullptr; }
  void ReportSuspect();

 private:
  bool Accounts(const std::optional<Assessment>& cause, const Item& item) const;

  const MeasuredRuns& runs_;
  const History& history_;
  Diagnosis& diagnosis_;
  Expectation expectation_;
  Lineage lineage_;
  std::optional<SavedOrder> order_;  // Only for loose tensors.
  Natures natures_;
  std::vector<OpRecord> records_;
  std::vector<uint32_t> forward_;
  std::unordered_map<uint64_t, Assessment> notable_;  // By Item::Identity.
  std::optional<Assessment> taint_;
  std::bitset<8> ignored_kinds_;
  size_t op_ = 0;
  const Nature* nature_ = nullptr;
  const ValuePair* suspect_ = nullptr;
  bool has_calls_ = false;
  bool seen_output_ = false;
  bool seen_choice_ = false;
};

// What a value gets that is computed from one with this assessment.
Assessment Consequence(const Assessment& cause);

// Some values pass although they are far off. What is computed from them cannot be held to the usual limit.
bool IsSound(const Assessment& assessment);

// The same state and reason, with this value's own expected error.
inline Assessment Expecting(Assessment assessment, double expected) {
  assessment.expected_error = expected;
  return assessment;
}

}  // namespace opdiff
