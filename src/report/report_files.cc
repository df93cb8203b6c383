#include "report/report_files.h"

#include "base/format.h"
#include "report/summary.h"

namespace opdiff {
namespace {

constexpr const char* kSummary = "summary.json";
constexpr const char* kTable = "tensors.csv";
constexpr const char* kReport = "report.html";

void RefuseToReplace(const Path& input, const Path& folder) {
  for (const char* name : {kSummary, kTable, kReport}) {
    std::error_code absent;
    if (std::filesystem::equivalent(input, folder / name, absent))
      Fail("{}: is an input, and would be replaced; choose another folder with -o", input.native());
  }
}

}  // namespace

RunsObserver ObserveFor(ShareSink& sink, WorkerPool& pool) {
  return [&sink, &pool](const MeasuredRuns& runs, const Diagnosis& diagnosis, bool in_turn) -> Handover {
    std::vector<CsvRows> held;
    // A run of any size may come in turn, so its rows are not held.
    std::vector<StateCell> open = MakeTableRows(runs, diagnosis, pool, [&](const CsvRows& rows) {
      if (!rows.bytes().empty()) in_turn ? sink.AddRows(rows) : held.push_back(rows);
    });
    RunPage page = ListRun(runs, diagnosis);
    if (sink.HasRoomFor(page.blamed)) FillPage(runs, diagnosis, pool, page);
    return [&sink, run = runs.id, open = std::move(open), held = std::move(held), page = std::move(page)] {
      for (const CsvRows& rows : held) sink.AddRows(rows);
      sink.EndRows(run, open);
      sink.AddPage(page);
    };
  };
}

ReportFiles::ReportFiles(const Path& folder) : folder_(folder), table_(folder / kTable), report_(folder / kReport) {}

void ReportFiles::Commit(const Result& result, const Invocation& invocation) {
  OutputFile summary(folder_.path() / kSummary);
  summary.Write(RenderSummary(result));
  // Whoever finds the summary finds the other two.
  OutputFile::CommitTogether({&table_.Finish(result.revisions), &report_.Finish(result, invocation), &summary});
}

void CheckReportFolder(const CompareOptions& options, const Path& folder) {
  CheckOutputFolder(folder);
  RefuseToReplace(options.target, folder);
  RefuseToReplace(options.golden, folder);
  for (const std::vector<std::string>& option : InvocationOf(options).options) RefuseToReplace(option.back(), folder);
}

Result CompareAndReport(const CompareOptions& options, const std::optional<Path>& output, WorkerPool& pool,
                        Progress* progress) {
  if (!output) return Compare(options, pool, {}, progress);
  CheckReportFolder(options, *output);
  ReportFiles files(*output);
  Result result = Compare(options, pool, ObserveFor(files, pool), progress);
  files.Commit(result, InvocationOf(options));
  return result;
}

}  // namespace opdiff
