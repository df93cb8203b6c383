#pragma once

#include <set>
#include <string>
#include <unordered_set>

#include "compare/record.h"
#include "compare/warning_list.h"
#include "diagnose/settings.h"

namespace opdiff {

// Makes the result from records alone, whether they were just measured or come from saved parts.
class Conclusion {
 public:
  // `target` names it in messages. `all_ranks` are those that it holds, compared or not.
  Conclusion(std::string target, Settings settings, std::vector<int64_t> all_ranks = {})
      : target_(std::move(target)), settings_(std::move(settings)), all_ranks_(std::move(all_ranks)) {}

  // In the order of the plan.
  void Add(UnitRecord record);
  // The result so far, without its warnings, and before findings are merged.
  const Result& draft() const { return result_; }
  Result Finish() &&;

 private:
  void AddGap(const std::string& gap);
  void AddFinding(Finding finding);
  void SettleFindings();
  void NoteUnmatched(std::string_view setting, const std::string& pattern);
  void NoteIdleSettings();

  std::string target_;
  Settings settings_;
  std::vector<int64_t> all_ranks_;
  Result result_;
  std::vector<RankTrace> traces_;
  std::unordered_set<std::string> gaps_;  // Many ranks tend to say the same.
  WarningList warnings_;
  std::set<std::string> matched_;
  HintUse hints_;
};

}  // namespace opdiff
