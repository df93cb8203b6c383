#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "formats/csv.h"
#include "measure/metrics.h"
#include "run/run.h"

// The text of msprobe's cells.
namespace opdiff::msprobe {

inline constexpr std::string_view kAbsent = "N/A";

// How msprobe describes one side of a row.
class Side {
 public:
  // Null for a side that has no such row.
  explicit Side(const Value* value);

  std::string_view dtype() const { return dtype_; }
  const Scalar& statistic(size_t index) const { return statistics_[index]; }
  std::string_view RequiresGrad() const;
  std::string Checksum() const;

  void WriteName(const Run& run, std::string& scratch, CsvRows& rows) const;
  void WriteShape(std::string& scratch, CsvRows& rows) const;
  void WriteStatistics(CsvRows& rows) const;

 private:
  const Value* value_;
  std::string_view dtype_ = kAbsent;
  std::array<Scalar, kStatisticCount> statistics_;
  bool checksum_is_text_ = false;
};

// The "diff" and "RelativeErr" cells of one statistic.
struct StatisticDiff {
  std::string_view word = kAbsent;  // Stands in both cells, unless it is empty.
  double diff = 0;
  std::optional<double> percent;  // Nothing where the golden is 0, which prints as "inf".

  static StatisticDiff Of(const Scalar& target, const Scalar& golden);
  bool IsInfinite() const { return word.empty() ? !percent : word.ends_with("inf"); }
  void WriteDiff(CsvRows& rows) const;
  void WriteRelativeError(CsvRows& rows) const;
};

// The six cells of tensor mode, rounded as they are printed.
struct MetricCells {
  enum Column : uint8_t { kCosine, kDistance, kMaxAbsolute, kMaxRelative, kThousandth, kFiveThousandths, kCount };

  std::string_view word = "unsupported";  // Stands in each cell that has no number.
  std::array<std::optional<double>, kCount> numbers;

  static MetricCells Of(const Metrics& metrics, const Value& target, const Value& golden);
  void Write(CsvRows& rows) const;
};

}  // namespace opdiff::msprobe
