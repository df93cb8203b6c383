#include "compat/msprobe/row_log.h"

#include "base/format.h"
#include "base/text.h"
#include "compat/msprobe/cells.h"

namespace opdiff::msprobe {
namespace {

bool DescribesOneSide(std::string_view title) {
  return !title.ends_with("MD5") && (title.starts_with("NPU") || title.starts_with("Bench") ||
                                     title.starts_with("Requires_grad") || title == "Data_name");
}

}  // namespace

void RowLog::Text(std::string_view text) {
  const std::string_view title = columns_[next_column_++].title;
  if (title == "NPU Name" || (title == "Bench Name" && name_ == kAbsent)) name_ = text;
  if (DescribesOneSide(title) || text.empty() || text == "[]") return;
  cells_.append(cells_.empty() ? "" : ", ").append(title).append(" ").append(text);
}

void RowLog::Number(double value) {
  std::string text;
  AppendFloat(text, value);
  Text(text);
}

void RowLog::EndRow() {
  std::replace(cells_.begin(), cells_.end(), '\n', ' ');
  lines_ += Format("[{}] {}\n", Printable(name_), Printable(cells_));
  cells_.clear();
  next_column_ = 0;
}

}  // namespace opdiff::msprobe
