#pragma once

#include <set>
#include <string>

#include "compare/message_list.h"
#include "compare/record.h"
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
  bool has_findings() const { return !result_.findings.empty(); }
  bool has_gaps() const { return !gaps_.empty(); }
  Result Finish() &&;

 private:
  void SettleFindings();
  void NoteUnmatched(std::string_view setting, const std::string& pattern);
  void NoteIdleSettings();

  std::string target_;
  Settings settings_;
  std::vector<int64_t> all_ranks_;
  Result result_;
  std::vector<RankTrace> traces_;
  MessageList gaps_;
  MessageList warnings_;
  std::vector<std::pair<RunId, std::string>> unless_found_;  // Warnings that wait for the findings of all ranks.
  std::set<std::string> matched_;
  HintUse hints_;
};

}  // namespace opdiff
