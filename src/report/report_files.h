#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/output_file.h"
#include "compare/compare.h"
#include "compare/result.h"
#include "formats/text/json_text.h"
#include "report/html/html_report.h"
#include "report/tensor_table.h"

namespace opdiff {

// The text of summary.json. Its keys are a promise: add to them, but change none.
std::string RenderSummary(const Result& result);

// Its `counts` and its `warnings`.
Json CountsJson(const Counts& counts);
std::vector<std::string> GapsAndWarnings(const Result& result);

// Takes what each pair of runs adds to tensors.csv and report.html, in the order of the runs.
class ShareSink {
 public:
  ShareSink() = default;
  ShareSink(const ShareSink&) = delete;
  ShareSink& operator=(const ShareSink&) = delete;
  virtual ~ShareSink() = default;

  // Whether the page of a run that blames these operators is worth making. Once false, it stays so. Several threads
  // may ask at once, while nothing is added.
  virtual bool HasRoomFor(const std::vector<std::string>& blamed) const = 0;
  virtual void AddRows(const CsvRows& rows) = 0;
  virtual void EndRows(const RunId& run, std::vector<StateCell> open) = 0;
  virtual void AddPage(const RunPage& page) = 0;
};

// Makes those shares for `sink`.
RunsObserver ObserveFor(ShareSink& sink, WorkerPool& pool);

// summary.json, tensors.csv and report.html in one folder. Without Commit(), the folder stays as it was.
class ReportFiles final : public ShareSink {
 public:
  // Throws Error if the folder cannot be written, or another command is writing there.
  explicit ReportFiles(const Path& folder);

  bool HasRoomFor(const std::vector<std::string>& blamed) const override { return report_.HasRoomFor(blamed); }
  void AddRows(const CsvRows& rows) override { table_.Add(rows); }
  void EndRows(const RunId& run, std::vector<StateCell> open) override { table_.EndRun(run, std::move(open)); }
  void AddPage(const RunPage& page) override { report_.Add(page); }
  void Commit(const Result& result, const Invocation& invocation);

 private:
  OutputFolder folder_;
  TensorTable table_;
  HtmlReport report_;
};

// Throws Error if the three files cannot be written there, or one would replace an input.
void CheckReportFolder(const CompareOptions& options, const Path& folder);

// The main job: compares, and writes the three files into `output`, if that is given.
Result CompareAndReport(const CompareOptions& options, const std::optional<Path>& output, WorkerPool& pool,
                        Progress* progress = nullptr);

}  // namespace opdiff
