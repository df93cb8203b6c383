#pragma once

#include <optional>
#include <set>
#include <string>

#include "base/output_file.h"
#include "compare/compare.h"
#include "diagnose/inside/gather.h"
#include "report/html/json_text.h"

namespace opdiff {

// report.html, written as the runs go by.
class HtmlReport {
 public:
  explicit HtmlReport(Path path) : path_(std::move(path)) {}

  // Otherwise Add only lists the run, and needs no `insides`.
  bool HasRoomFor(const Diagnosis& diagnosis) const;
  void Add(const MeasuredRuns& runs, const Diagnosis& diagnosis, const std::vector<Inside>& insides, WorkerPool& pool);
  void Commit(const Result& result, const CompareOptions& options);

 private:
  // Opens the file late, so that a comparison that cannot start leaves no folder behind.
  void Write(std::string_view text);

  Path path_;
  std::optional<OutputFile> file_;
  uint64_t size_bytes_ = 0;  // Of the data.
  size_t run_count_ = 0;
  html::Json runs_ = html::Json::List();
  std::set<std::string> shown_;  // The operators that the kept runs blame.
};

}  // namespace opdiff
