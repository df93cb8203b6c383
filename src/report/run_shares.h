#pragma once

#include <string>
#include <vector>

#include "compare/compare.h"
#include "report/html/html_report.h"
#include "report/tensor_table.h"

namespace opdiff {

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

}  // namespace opdiff
