#include "compare/conclusion.h"

#include <algorithm>
#include <iterator>

#include "base/format.h"
#include "base/text.h"
#include "judge/merge.h"
#include "judge/ranks/replicas.h"

namespace opdiff {
namespace {

constexpr uint64_t kFewRuns = 2;

// Without the run's name before it, and without numbers.
std::string WordsOf(std::string_view message, const RunId& run) {
  const std::string prefix = Format("{}, ", run.ToString());
  std::string words(message.substr(message.starts_with(prefix) ? prefix.size() : 0));
  std::erase_if(words, [](char letter) { return (letter >= '0' && letter <= '9') || letter == ','; });
  return words;
}

void AddCounts(const Counts& more, Counts& counts) {
  counts.compared += more.compared;
  counts.not_compared += more.not_compared;
  counts.ignored += more.ignored;
  counts.target_only += more.target_only;
  counts.golden_only += more.golden_only;
}

void AddFigures(const UnitRecord& record, Result& result) {
  const Result& share = record.share;
  AddCounts(share.counts, result.counts);
  result.runs += share.runs;
  if (share.checked && !result.checked) result.checked.emplace();
  if (share.checked) result.checked->Add(*share.checked);
  // A model's operators are the same on every sample.
  const bool repeats = !record.run.inputs.empty();
  result.operators = repeats ? std::max(result.operators, share.operators) : result.operators + share.operators;
  result.inheriting = repeats ? std::max(result.inheriting, share.inheriting) : result.inheriting + share.inheriting;
  result.loose = result.loose && share.loose;
  if (result.pairs.empty()) result.pairs = share.pairs;
  result.identical = result.identical && share.identical;
  result.basis = std::min(result.basis, share.basis);
  if (!result.precision) result.precision = share.precision;
  result.quantized = result.quantized || share.quantized;
  for (const OutputQuality& output : share.models.outputs) result.models.Add(output);
  for (const LayerCost& cost : share.models.costliest) result.models.Add(cost);
  if (share.largest_error > result.largest_error) {
    result.largest_error = share.largest_error;
    result.largest_error_tensor = share.largest_error_tensor;
  }
}

void AddExplained(Result& share, Result& result) {
  result.unexplained += share.unexplained;
  for (Explained& explained : share.explained) {
    if (result.explained.size() < Result::kExplainedKept) {
      result.explained.push_back(std::move(explained));
    } else {
      ++result.unexplained;
    }
  }
}

}  // namespace

void MessageList::Add(const std::string& message) {
  if (seen_.insert(message).second) first_.push_back(message);
}

void MessageList::AddOfRun(const RunId& run, const std::vector<std::string>& messages) {
  std::unordered_set<const uint64_t*> counted;
  for (const std::string& message : messages) {
    if (!seen_.insert(message).second) continue;
    uint64_t& runs = runs_by_words_[WordsOf(message, run)];
    if (counted.insert(&runs).second) ++runs;
    (runs > kFewRuns ? last_ : first_).push_back(message);
  }
}

std::vector<std::string> MessageList::Take() && {
  std::ranges::move(last_, std::back_inserter(first_));
  return std::move(first_);
}

void Conclusion::Add(UnitRecord record) {
  AddFigures(record, result_);
  AddExplained(record.share, result_);
  if (result_.findings.empty()) std::swap(result_.findings, record.share.findings);
  std::ranges::move(record.share.findings, std::back_inserter(result_.findings));
  gaps_.AddOfRun(record.run, record.share.gaps);
  warnings_.AddOfRun(record.run, record.share.warnings);
  matched_.insert(record.matched.begin(), record.matched.end());
  for (const RankLayout& layout : record.share.layouts) AddLayout(layout, result_.layouts);
  hints_.Add(record.hints);
  if (record.trace) traces_.push_back(std::move(*record.trace));
}

void Conclusion::AddModels(const ModelQuality& quality, bool was_to_extract) {
  result_.models = quality;
  for (const OutputQuality& output : quality.outputs) result_.identical = result_.identical && output.error == 0;
  if (!result_.findings.empty()) return;
  if (was_to_extract) result_.models.notes.emplace_back("There is no culprit, so --extract saved nothing.");
  const std::vector<std::string> poor = quality.PoorOutputs();
  if (poor.empty() || !gaps_.empty()) return;
  warnings_.Add(
      Format("no operator is at fault, but the error of {} is so large that the model may be of no use; try it on "
             "real inputs, and keep the costliest layers in a wider type",
             Listed(poor)));
}

Result Conclusion::Finish() && {
  for (const std::string& warning : hints_.AllWarnings()) warnings_.Add(warning);
  if (result_.counts.compared == 0 && gaps_.empty()) {
    gaps_.Add(Format("{}: has no tensor that could be compared; check {}", target_,
                     result_.counts.ignored > 0 ? "--include and --ignore" : "the dump's scope"));
  }
  if (result_.runs > 0) NoteIdleSettings();
  SettleFindings();
  result_.gaps = std::move(gaps_).Take();
  result_.warnings = std::move(warnings_).Take();
  result_.verdict = !result_.findings.empty() ? Verdict::kDifferent
                    : !result_.gaps.empty()   ? Verdict::kIncomplete
                    : result_.identical       ? Verdict::kIdentical
                                              : Verdict::kRounding;
  return std::move(result_);
}

void Conclusion::SettleFindings() {
  SortOutShards(traces_);
  AcrossRanks across = JudgeAcrossRanks(std::move(traces_), std::move(result_.findings), all_ranks_);
  result_.findings = MergeFindings(std::move(across.findings));
  result_.inheriting += across.inheriting;
  result_.rank_map = std::move(across.map);
  result_.revisions = std::move(across.revisions);
  for (const std::string& gap : across.gaps) gaps_.Add(gap);
}

void Conclusion::NoteUnmatched(std::string_view setting, const std::string& pattern) {
  if (pattern.empty() || matched_.contains(pattern)) return;
  warnings_.Add(
      Format("{} '{}' matches no operator; a pattern spells whole parts of a name, such as mlp or "
             "layers.3, with * for any text, and opdiff show lists the names",
             setting, pattern));
}

void Conclusion::NoteIdleSettings() {
  for (const std::string& pattern : settings_.include) NoteUnmatched("--include", pattern);
  for (const std::string& pattern : settings_.ignore) NoteUnmatched("--ignore", pattern);
  for (const std::string& pattern : settings_.explain) NoteUnmatched("--explain", pattern);
  for (const Tolerance& tolerance : settings_.tolerances) {
    NoteUnmatched("the tolerance for", tolerance.pattern);
    result_.by_tolerance = result_.by_tolerance || tolerance.pattern.empty();
    const bool needs_elements = tolerance.cosine || tolerance.rtol || tolerance.atol ||
                                (tolerance.exact && result_.basis == Detail::kStatistics);
    if (needs_elements && result_.basis != Detail::kElements &&
        !(result_.identical && result_.basis == Detail::kChecksums)) {
      gaps_.Add(
          Format("{}: statistics cannot show that every element meets the tolerance; dump with task \"tensor\" "
                 "(tensors=True in Python)",
                 target_));
    }
  }
}

}  // namespace opdiff
