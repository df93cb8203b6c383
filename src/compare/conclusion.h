#pragma once

#include <set>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "compare/hints.h"
#include "compare/result.h"
#include "diagnose/settings.h"
#include "run/run.h"

namespace opdiff {

// All that one unit of work gives to the result: a pair of runs, a sample of two models, or the plan. Plain data.
struct UnitRecord {
  Result share;  // As if the unit were all, but without a verdict, and with findings that are not yet merged.
  RunId run;
  std::vector<std::string> matched;  // The patterns of the settings that name one of its operators.
  HintUse hints;
  std::optional<RankTrace> trace;  // If its findings count.
};

inline UnitRecord RecordOfMessages(std::vector<std::string> gaps, std::vector<std::string> warnings = {}) {
  return {.share = {.gaps = std::move(gaps), .warnings = std::move(warnings)}};
}

// Messages in the order of their coming, each once. Hundreds of ranks tend to say the same but for their numbers, which
// would push what only one says off the screen. So once a few runs have said the like, the rest go to the end.
class MessageList {
 public:
  bool empty() const { return seen_.empty(); }

  void Add(const std::string& message);
  void AddOfRun(const RunId& run, const std::vector<std::string>& messages);
  std::vector<std::string> Take() &&;

 private:
  std::vector<std::string> first_;
  std::vector<std::string> last_;
  std::unordered_set<std::string> seen_;
  std::unordered_map<std::string, uint64_t> runs_by_words_;
};

// Makes the result from records alone, whether they were just measured or come from saved parts.
class Conclusion {
 public:
  // `target` names it in messages. `all_ranks` are those that it holds, compared or not.
  Conclusion(std::string target, Settings settings, std::vector<int64_t> all_ranks = {})
      : target_(std::move(target)), settings_(std::move(settings)), all_ranks_(std::move(all_ranks)) {}

  // In the order of the plan.
  void Add(UnitRecord record);
  // After the records of their samples.
  void AddModels(const ModelQuality& quality, bool was_to_extract);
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
  std::set<std::string> matched_;
  HintUse hints_;
};

}  // namespace opdiff
