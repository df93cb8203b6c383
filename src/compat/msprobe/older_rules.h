#pragma once

#include <span>

#include "compat/msprobe/row.h"

namespace opdiff::msprobe {

// Replaces what Judge said of one operator's rows with the verdict and message of msprobe 1.1 and 8.x. The reason why
// a row was not compared is kept.
void JudgeAsOlder(const MeasuredRuns& runs, Edition edition, std::span<Row> rows);

}  // namespace opdiff::msprobe
