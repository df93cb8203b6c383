#pragma once

#include <span>

#include "compat/msprobe/row.h"

namespace opdiff::msprobe {

// Gives the rows of one operator their Result and Err_message, by msprobe's rules. Unlike there, a row that was not
// compared never passes.
void Judge(const MeasuredRuns& runs, const OpPair& op, std::span<Row> rows);

}  // namespace opdiff::msprobe
