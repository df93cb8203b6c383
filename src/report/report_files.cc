#include "report/report_files.h"

#include "report/summary.h"

namespace opdiff {
namespace {

constexpr const char* kSummary = "summary.json";
constexpr const char* kTable = "tensors.csv";
constexpr const char* kReport = "report.html";

}  // namespace

ReportFiles::ReportFiles(const Path& folder) : folder_(folder), table_(folder / kTable), report_(folder / kReport) {
  CheckOutputFolder(folder);
}

void ReportFiles::Commit(const Result& result, const Invocation& invocation) {
  OutputFile summary(folder_ / kSummary);
  summary.Write(RenderSummary(result));
  table_.Commit(result.revisions);
  report_.Commit(result, invocation);
  summary.Commit();
}

Result CompareAndReport(const CompareOptions& options, const std::optional<Path>& output, WorkerPool& pool,
                        Progress* progress) {
  if (!output) return Compare(options, pool, {}, progress);
  ReportFiles files(*output);
  Result result = Compare(options, pool, ObserveFor(files, pool), progress);
  files.Commit(result, InvocationOf(options));
  return result;
}

}  // namespace opdiff
