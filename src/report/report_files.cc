#include "report/report_files.h"

#include <algorithm>

#include "report/summary.h"

namespace opdiff {
namespace {

constexpr const char* kSummary = "summary.json";
constexpr const char* kTable = "tensors.csv";
constexpr const char* kReport = "report.html";
constexpr uint64_t kPieceBytes = 1 << 20;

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

void CopyReportFiles(const Path& from, const Path& output) {
  CheckOutputFolder(output);
  for (const char* name : {kTable, kReport, kSummary}) {
    const File kept(from / name);
    OutputFile copy(output / name);
    for (uint64_t offset = 0; offset < kept.size_bytes(); offset += kPieceBytes)
      copy.Write(kept.ReadString(offset, std::min(kPieceBytes, kept.size_bytes() - offset)));
    copy.Commit();
  }
}

}  // namespace opdiff
