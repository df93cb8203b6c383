#pragma once

#include <span>

#include "compat/msprobe/row.h"

namespace opdiff::msprobe {

// Colours one operator's rows red or yellow by the rules of msprobe 1.1 and 8.x. For 8.x it adds each reason once to
// the row's messages. A row that was not compared is at least yellow.
void Highlight(Edition edition, std::span<Row> rows);

}  // namespace opdiff::msprobe
