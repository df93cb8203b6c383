#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"
#include "compat/msaccucmp/outcome.h"

namespace opdiff::msaccucmp {

// What -advisor makes of a table.
class Advisor {
 public:
  // Takes the cells of each row, in the table's order; `cosine` is MetricCells::cosine.
  void Note(std::string_view index, std::string_view op_type, std::string_view overflow, std::string_view cosine);

  // Writes the summary, which msaccucmp calls advisor_summary.txt, and adds it and its lines to the outcome.
  void Write(const Path& file, Outcome& outcome) const;

 private:
  std::optional<std::string> first_overflow_;
  std::optional<std::string> first_low_input_;
  std::optional<std::string> first_low_;
  bool any_cosine_ = false;
  bool last_is_low_ = false;
};

}  // namespace opdiff::msaccucmp
