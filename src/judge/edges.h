#pragma once

#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "diagnose/diagnosis.h"
#include "judge/flow.h"

namespace opdiff {

// Says which loose tensors an error may have come from. A file that keeps its order hands an error on to the next
// tensor. Numbers in names hand it on to the next number after the same text: layers.2.mlp follows layers.1.attn, but
// neither layers.2.attn nor head, nor decoder.1. Tensors that are right stop it.
class SavedOrder {
 public:
  explicit SavedOrder(const MeasuredRuns& runs);

  // Whether the target has lost its order and the golden has kept it, so that the walk must take the golden's.
  bool follows_golden() const { return follows_golden_; }

  // What the target's operator gets from an earlier one, if it is wrong too.
  std::optional<Assessment> Enter(size_t op);
  // For the operator last entered. `passed_on` is what those that follow from it get.
  void Leave(const std::optional<Assessment>& passed_on, bool right);

 private:
  // The tensors whose names have one text before a number.
  struct Series {
    int64_t number = -1;                // The latest.
    std::optional<Assessment> before;   // From those with the number before it.
    std::optional<Assessment> current;  // From those with this number.
    bool right = false;                 // One with this number is right.
  };

  const MeasuredRuns& runs_;
  bool follows_golden_ = false;
  bool is_tensor_ = false;
  uint32_t sequence_ = kNoIndex;
  std::optional<Assessment> in_sequence_;
  std::unordered_map<std::string_view, Series> series_;
  std::vector<Series*> entered_;
};

// Knows where each tensor of the target came from, and so what flows into it.
//
// A compiled graph names its edges. In a framework's run, an input is the latest tensor with the same content, or else
// the one that a recording says it is a view or a cast of. One that has neither was made by code that was not dumped,
// from whatever the modules around it have made so far. Loose tensors follow their SavedOrder.
class Edges {
 public:
  // A tensor that was judged before.
  struct Known {
    Assessment assessment;
    Flow flow;
  };

  Edges(const MeasuredRuns& runs, const Evidence& evidence);

  const std::optional<SavedOrder>& order() const { return order_; }

  // For each operator in turn, and within it for each value.
  void Enter(size_t op);
  void Add(const MeasuredPair& item, const Assessment& assessment, const Flow& flow);

  // Null unless the same tensor was met before and differs. Among statistics, only one that is not plainly sound.
  const Known* Find(const MeasuredPair& item) const;
  // What flows into an input.
  Flow Into(const MeasuredPair& item) const;
  // What code that was not dumped may have used: that of the innermost module, or else of any around the operator.
  Flow Around(bool innermost) const;
  // By how much the operators that only one side has just run may have multiplied an error. Mostly 0.
  double magnification() const { return magnification_; }
  // The first fault so far, and whether any choice was tipped.
  const Flow& run() const { return run_; }
  void Taint(const Flow& flow);

  // Where the format names an input's producer: its index in the Pairing. Else kNoIndex.
  uint32_t ProducerOf(const Value& value) const;

 private:
  // Whether the modules around the operator in hand bound what reaches it.
  bool Scoped() const;
  Flow& Scope(uint32_t module) const;
  std::optional<Flow> ThroughView(const MeasuredPair& item) const;
  void Magnify(const Operator& unpaired);

  const MeasuredRuns& runs_;
  double run_floor_;
  bool quantized_;
  bool has_tree_;
  bool has_calls_ = false;
  double magnification_ = 0;
  size_t paired_since_ = 0;
  std::vector<bool> golden_paired_;
  std::optional<SavedOrder> order_;
  std::optional<Assessment> from_order_;
  Flow last_wrong_;  // Among loose tensors.
  size_t op_ = 0;
  std::vector<uint32_t> pair_by_id_;  // Only if the format names producers.
  std::vector<Flow> flow_by_id_;      // Only in a compiled graph.
  std::unordered_map<uint64_t, Known> by_content_;
  mutable std::unordered_map<uint32_t, Flow> scopes_;  // By module, while it runs. kNoIndex is outside all.
  Flow run_;
};

}  // namespace opdiff
