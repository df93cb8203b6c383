#pragma once

#include <memory>

#include "shard/side.h"

// Makes a Run from the rows of a side. Operators keep their rows' indices, and Side::by_value gives the values' cells.
namespace opdiff::shard {

// One whose tensors have a single element, and statistics that slicing does not change. It can be paired with the other
// side's before any form is known.
Run Outline(Side& side);

// The joined run, which keeps the side alive.
Run Whole(const std::shared_ptr<Side>& side, bool is_golden);

}  // namespace opdiff::shard
