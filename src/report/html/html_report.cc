#include "report/html/html_report.h"

#include <algorithm>

#include "base/format.h"
#include "opdiff/version.h"
#include "report/html/operator_blocks.h"
#include "report/html/packing.h"
#include "report/html/page_source.h"
#include "report/html/parts.h"

namespace opdiff {
namespace {

using html::Json;

// The sizes of the file from which a run gets a line in the list of runs, and no more.
constexpr uint64_t kCleanBytes = 10'000'000;      // For a run without a finding.
constexpr uint64_t kRecurringBytes = 20'000'000;  // For one whose findings all show in a run that was kept.
constexpr uint64_t kNovelBytes = 50'000'000;

}  // namespace

bool HtmlReport::HasRoomFor(const Diagnosis& diagnosis) const {
  const bool novel = std::any_of(diagnosis.findings.begin(), diagnosis.findings.end(),
                                 [&](const Finding& finding) { return !shown_.contains(finding.op); });
  return size_bytes_ < (novel ? kNovelBytes : diagnosis.findings.empty() ? kCleanBytes : kRecurringBytes);
}

void HtmlReport::Write(std::string_view text) {
  if (!file_) file_.emplace(path_).Write(html::AssemblePage().before_data);
  file_->Write(text);
  size_bytes_ += text.size();
}

void HtmlReport::Add(const MeasuredRuns& runs, const Diagnosis& diagnosis, const std::vector<Inside>& insides,
                     WorkerPool& pool) {
  const size_t number = run_count_++;
  const bool kept = HasRoomFor(diagnosis);
  runs_.Append(Json::Object({{"name", runs.id.ToString()}, {"kept", kept}}));
  if (!kept) return;
  for (const Finding& finding : diagnosis.findings) shown_.insert(finding.op);
  Write(html::Block(Format("head-{}", number), html::RunHeadJson(runs, diagnosis, insides)));
  html::WriteOperatorBlocks(Format("operators-{}", number), runs, diagnosis, pool,
                            [&](const std::string& block) { Write(block); });
}

void HtmlReport::Commit(const Result& result, const CompareOptions& options) {
  Write(html::Block("report", Json::Object({{"version", Version()},
                                            {"target", options.target.native()},
                                            {"golden", options.golden.native()},
                                            {"options", html::OptionsJson(options)},
                                            {"runs", runs_},
                                            {"result", html::ResultJson(result)}})));
  Write(html::AssemblePage().after_data);
  file_->Commit();
}

}  // namespace opdiff
