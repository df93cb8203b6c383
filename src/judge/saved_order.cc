#include "judge/saved_order.h"

#include <algorithm>

#include "base/limits.h"
#include "run/saved.h"

namespace opdiff {
namespace {

bool KeepsOrder(const Run& run) {
  return run.saved &&
         std::ranges::any_of(run.saved->entries, [](const auto& entry) { return entry.sequence != kNoIndex; });
}

}  // namespace

SavedOrder::SavedOrder(const MeasuredRuns& runs)
    : runs_(runs), follows_golden_(runs.target.saved && !KeepsOrder(runs.target) && KeepsOrder(runs.golden)) {}

std::optional<Assessment> SavedOrder::Enter(size_t op) {
  constexpr std::string_view kDigits = "0123456789";
  entered_.clear();
  is_tensor_ = true;
  if (!runs_.target.saved) return in_sequence_;  // A dump of values that were saved by hand is one sequence.
  const SavedTensors& saved = *runs_.target.saved;
  const bool checkpoint = saved.checkpoint || (runs_.golden.saved && runs_.golden.saved->checkpoint);
  // A loss may follow from the tensors before it, but no tensor follows from a loss.
  is_tensor_ = !checkpoint && saved.entries[op].is_tensor && runs_.target.ops[op].values[0].elements() > 1;
  if (checkpoint) return std::nullopt;

  const Operator* golden = runs_.pairing.ops[op].golden;
  const uint32_t sequence = follows_golden_ && golden != nullptr
                                ? runs_.golden.saved->entries[golden->values[0].op].sequence
                                : saved.entries[op].sequence;
  if (sequence != sequence_ || sequence == kNoIndex) in_sequence_.reset();
  sequence_ = sequence;
  std::optional<Assessment> inherited = in_sequence_;
  const std::string_view name = runs_.target.ops[op].name;
  for (size_t start = name.find_first_of(kDigits); start < name.size() && entered_.size() < kMaxNesting;) {
    const size_t end = name.find_first_not_of(kDigits, start);
    const int64_t number = ParseCount(name.substr(start, end - start)).value_or(0);
    Series& series = *entered_.emplace_back(&series_[name.substr(0, start)]);
    if (number < series.number) series = {number};
    if (number > series.number) series = {number, series.current || series.right ? series.current : series.before};
    if (!inherited) inherited = series.before;
    start = name.find_first_of(kDigits, end);
  }
  return inherited;
}

void SavedOrder::Leave(const std::optional<Assessment>& passed_on, bool right) {
  if (!is_tensor_) return;
  // Within a numbered block, a right tensor may lie on a parallel branch, as k_proj beside a wrong q_proj.
  const bool beside_wrong =
      std::ranges::any_of(entered_, [](const Series* series) { return series->current.has_value(); });
  if (passed_on || (right && !beside_wrong)) in_sequence_ = passed_on;
  for (Series* series : entered_) {
    if (passed_on) series->current = passed_on;
    series->right = series->right || right;
  }
}

}  // namespace opdiff
