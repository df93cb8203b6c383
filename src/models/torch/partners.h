#pragma once

#include "models/torch/course.h"

namespace opdiff {

// Pairs the modules and calls of a golden model with the target's records, as the golden makes them. The first pass in
// lockstep settles the pairs, and later ones find them again. All numbers count the target's operators.
class Partners {
 public:
  // `golden` keeps the names.
  Partners(const Run& target, const Course& course, Run& golden);

  // A pass begins with entry 0. In a free one, every module that has a record pairs.
  void Begin(size_t entry, bool settles, bool is_free);
  const Entry& entry() const { return *entry_; }

  // These two return the record of a module that the golden enters, or of the next call that the innermost module
  // makes, or kNoIndex.
  uint32_t Enter(std::string_view path, std::string_view target_path, std::string_view type);
  uint32_t Call(std::string_view type);
  // Returns the module if its calls have now turned out not to pair, and otherwise kNoIndex.
  uint32_t Leave();
  // Undoes the pairing of the innermost module, and returns it.
  uint32_t Abandon();
  // The innermost module that has a partner.
  uint32_t Innermost() const { return frames_.empty() ? kNoIndex : frames_.back().op; }

  bool Has(uint32_t module) const { return !types_[module].empty(); }
  std::string_view GoldenType(uint32_t module) const { return types_[module]; }
  std::string_view GoldenPath(uint32_t module) const { return paths_[module]; }
  // Calls pair only where both sides make the same ones, since other code may compute the same in other steps.
  bool SameCalls(uint32_t module) const { return same_calls_[module]; }
  void DropCalls(uint32_t module) { same_calls_[module] = false; }
  // The paired module whose own code has computed the value, or kNoIndex.
  uint32_t RegionOf(const Value& value) const;
  // A module that the golden has called after the last one of the target, if any.
  std::string_view after_end() const { return after_end_; }

 private:
  struct Frame {
    uint32_t op = kNoIndex;  // The innermost module that has a partner.
    bool own = false;        // It is this frame's module.
  };

  const Run& target_;
  const Course& course_;
  Run& golden_;
  const Entry* entry_ = nullptr;
  bool settles_ = false;
  bool is_free_ = false;
  std::vector<Frame> frames_;
  std::string_view after_end_;
  std::vector<bool> taken_;  // These are by operator.
  std::vector<uint32_t> calls_seen_;
  std::vector<bool> same_calls_;
  std::vector<std::string_view> types_;
  std::vector<std::string_view> paths_;
};

}  // namespace opdiff
