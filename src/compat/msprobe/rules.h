#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "compat/msprobe/cells.h"

namespace opdiff::msprobe {

// Gives the rows of one operator their Result and Err_message, by msprobe's rules. Unlike there, a row that was not
// compared never passes.
void Judge(const MeasuredRuns& runs, const OpPair& op, std::span<Row> rows);

// Replaces what Judge said of one operator's rows with the verdict and message of msprobe 1.1 and 8.x. The reason why
// a row was not compared is kept.
void JudgeAsOlder(const MeasuredRuns& runs, Edition edition, std::span<Row> rows);

// Colours one operator's rows red or yellow by the rules of msprobe 1.1 and 8.x. For 8.x it adds each reason once to
// the row's messages. A row that was not compared is at least yellow.
void Highlight(Edition edition, std::span<Row> rows);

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
