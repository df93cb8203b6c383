#include "compat/msaccucmp/result_csv.h"

namespace opdiff::msaccucmp {
namespace {

constexpr size_t kFlushBytes = 1 << 20;
constexpr std::string_view kReasonTitle = "CompareFailReason";

}  // namespace

ResultCsv::ResultCsv(Path path, const std::vector<std::string>& titles)
    : file_(std::move(path)),
      summary_{.path = file_.path(), .measured = !titles.empty() && titles.back() == kReasonTitle} {
  Write(titles);
}

void ResultCsv::Add(const std::vector<std::string>& cells) {
  ++summary_.rows;
  Write(cells);
}

void ResultCsv::Add(std::vector<std::string> cells, const MetricCells& metrics) {
  cells.insert(cells.end(), metrics.cells.begin(), metrics.cells.end());
  cells.push_back(metrics.reason);
  summary_.compared += metrics.compared ? 1 : 0;
  summary_.low += IsLowCosine(metrics.cosine) ? 1 : 0;
  Add(cells);
}

void ResultCsv::Write(const std::vector<std::string>& cells) {
  for (size_t i = 0; i < cells.size(); ++i) (pending_ += i > 0 ? "," : "") += CsvRows::Encode(cells[i]);
  pending_ += "\r\n";
  if (pending_.size() < kFlushBytes) return;
  file_.Write(pending_);
  pending_.clear();
}

TableSummary ResultCsv::Commit() {
  file_.Write(pending_);
  file_.Commit();
  return summary_;
}

std::vector<std::string> TitlesWithMetrics(std::vector<std::string> first, const MetricColumns& columns) {
  for (std::string& title : columns.Titles()) first.push_back(std::move(title));
  first.emplace_back(kReasonTitle);
  return first;
}

}  // namespace opdiff::msaccucmp
