#pragma once

#include <cstdint>
#include <string>

#include "compat/msprobe/row.h"

namespace opdiff::msprobe {

// What the advisor of msprobe 1.1 and 8.x needs to know of a table. Rows may be noted in any order.
class Advisor {
 public:
  // `line` counts the table's rows from 0.
  void Note(const Row& row, uint64_t line);
  void Merge(const Advisor& other);

  // The advisor's file: three lines on the first row that fails, in order of execution.
  std::string Text(const Run& target, Edition edition) const;

 private:
  uint64_t line_ = UINT64_MAX;
  const Value* suspect_ = nullptr;
  uint64_t not_compared_ = 0;
};

}  // namespace opdiff::msprobe
