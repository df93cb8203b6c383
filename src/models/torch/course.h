#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "run/run.h"

namespace opdiff {

// One call of the model, or of one of its modules from outside. All numbers count the target's operators.
struct Entry {
  uint32_t op = kNoIndex;  // Its own record. msprobe keeps none of the outermost module.
  uint32_t first = 0;      // The records that hold its inputs and its results. They are `op`, if there is one.
  uint32_t last = 0;
  uint32_t begin = 0;  // All its forward records lie from here up to `last`.
  // If gradients are recorded before the next entry, they lie before this operator. Otherwise it is kNoIndex.
  uint32_t gradients_end = kNoIndex;
  bool has_gradients = false;  // One of its modules has a backward record.
};

// The course that a target's run took through its model, which the golden is to follow. It is read off the target's
// records, and pairs the golden's modules with those as the golden calls them.
class Course {
 public:
  // `unrecorded` lists the functions that the golden's side does not report, such as views. Throws Error if the run
  // does not hold what a model needs to run.
  Course(const Run& run, const std::vector<std::string>& unrecorded);

  const std::vector<Entry>& entries() const { return entries_; }
  // Whether the run has gradients of any module.
  bool has_gradients() const { return has_gradients_; }
  // Whether two backward passes follow one forward pass. The run then counts as having no gradients.
  bool repeats_backward() const { return repeats_backward_; }
  // Whether a backward pass lies before this operator, after which an optimizer may have changed the weights.
  bool FollowsGradients(uint32_t op) const { return op > first_gradient_; }

  // The first module of this path within [begin, end] that is not `taken`, or kNoIndex.
  uint32_t FindModule(std::string_view path, uint32_t begin, uint32_t end, const std::vector<bool>& taken) const;
  uint32_t BeginOf(uint32_t module) const { return begins_[module]; }
  // The calls that a module makes itself, in order.
  const std::vector<uint32_t>& CallsOf(uint32_t module) const { return calls_[module]; }
  // Whether the target's recorder would have kept a call of this type.
  bool Records(std::string_view plain_type) const {
    return run_.locate || !LookUpTraits(plain_type, Namespace::kFunctions).Has(Trait::kNotInMsprobe);
  }

  // The integers that a module's own code has made, as its calls, its children or its results show them.
  std::vector<const Value*> IntegersOf(uint32_t module) const;
  // Whether the run shows that it computes attention step by step.
  bool IsEager() const;

  const Value& ValueOf(uint32_t id) const { return *values_.at(id); }
  // The lowest id among the values that hold the same tensor in the same shape.
  uint32_t ContentOf(uint32_t id) const { return contents_[id]; }
  uint32_t ForwardOf(uint32_t op) const { return forward_[op]; }
  // The recorded gradient of a module's input or output, or null. It is a text if there was one that is not known.
  const Value* GradientOf(const Value& value) const;
  // The record of the gradients of a module's weights in the backward pass that follows `entry`, or kNoIndex.
  uint32_t WeightGradientsOf(uint32_t module, const Entry& entry) const;

 private:
  void FindEntries();
  bool IsRecomputed(uint32_t op) const;

  const Run& run_;
  std::vector<Entry> entries_;
  std::vector<const Value*> values_;
  std::vector<uint32_t> contents_;
  std::vector<uint32_t> forward_;
  std::multimap<uint32_t, uint32_t> backward_;  // By forward record. The gradients of its results may lie in several.
  std::vector<uint32_t> begins_;
  std::vector<std::vector<uint32_t>> calls_;
  std::unordered_map<std::string_view, std::vector<uint32_t>> by_path_;
  std::unordered_map<std::string_view, std::vector<uint32_t>> gradients_by_stem_;
  uint32_t first_gradient_ = kNoIndex;
  bool has_gradients_ = false;
  bool repeats_backward_ = false;
};

}  // namespace opdiff
