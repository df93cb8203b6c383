#pragma once

#include <optional>
#include <string_view>
#include <unordered_map>

#include "diagnose/diagnosis.h"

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

}  // namespace opdiff
