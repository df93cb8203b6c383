#pragma once

#include <set>
#include <string>

#include "base/output_file.h"
#include "compare/options.h"
#include "formats/text/json_text.h"

namespace opdiff::html {

// The files of report/page/ as one document, parted where the data goes.
struct PageSource {
  std::string before_data;
  std::string after_data;
};

PageSource AssemblePage();

}  // namespace opdiff::html

namespace opdiff {

// What one pair of runs adds to the report. Plain data.
struct RunPage {
  std::string name;
  std::vector<std::string> blamed;  // A key for each finding.
  // Packed blocks. There are none if the run is only listed.
  std::string head;
  std::vector<std::string> operators;

  // In the file.
  uint64_t SizeBytes() const;
};

RunPage ListRun(const MeasuredRuns& runs, const Diagnosis& diagnosis);
void FillPage(const MeasuredRuns& runs, const Diagnosis& diagnosis, WorkerPool& pool, RunPage& page);

// Decides which runs get a page, and which only a line in the list of runs.
class PageBudget {
 public:
  // For the whole report.
  bool HasRoomFor(const std::vector<std::string>& blamed) const;
  // For one who sees only some of the runs: false only if HasRoomFor is, whatever the other runs hold.
  bool MayHaveRoomFor(const std::vector<std::string>& blamed) const;
  void Spend(const RunPage& page);

 private:
  bool IsNovel(const std::vector<std::string>& blamed) const;

  uint64_t size_bytes_ = 0;
  uint64_t faulty_bytes_ = 0;    // Of the runs with findings.
  std::set<std::string> shown_;  // What those blame.
};

// report.html, written as the runs go by.
class HtmlReport {
 public:
  explicit HtmlReport(Path path);

  // Otherwise Add only lists the run.
  bool HasRoomFor(const std::vector<std::string>& blamed) const { return budget_.HasRoomFor(blamed); }
  void Add(const RunPage& page);
  // The file is left to commit.
  OutputFile& Finish(const Result& result, const Invocation& invocation);

 private:
  OutputFile file_;
  PageBudget budget_;
  size_t run_count_ = 0;
  Json runs_ = Json::List();
};

}  // namespace opdiff
