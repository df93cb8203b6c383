#pragma once

#include <span>
#include <string>

#include "formats/xlsx.h"

namespace opdiff::msprobe {

// Rows as lines for the screen, with only their metrics and verdict: "[NAME] Cosine 1.0, EucDist 0.0, Result pass".
class RowLog final : public CellRows {
 public:
  explicit RowLog(std::span<const Column> columns) : columns_(columns) {}

  void Text(std::string_view text) override;
  void Plain(std::string_view text) override { Text(text); }
  void Number(double value) override;
  void Integer(int64_t value) override { Text(std::to_string(value)); }
  void EndRow() override;

  std::string_view lines() const { return lines_; }

 private:
  std::span<const Column> columns_;
  size_t next_column_ = 0;
  std::string name_;
  std::string cells_;
  std::string lines_;
};

}  // namespace opdiff::msprobe
