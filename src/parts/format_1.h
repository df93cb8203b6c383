#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "compare/conclusion.h"
#include "parts/part_file.h"
#include "report/tensor_table.h"

namespace opdiff {

// Rewrites a head, a page or a record of format 1 as format 2 has it. Rows are the same in both. It gives nothing
// unless `bytes` are just one such struct, whose new form takes at most `allowance_bytes`.
std::optional<std::string> FromFormat1(FrameKind kind, std::string_view bytes, uint64_t allowance_bytes);

// Format 1 did not say where the states stand that other ranks may change, so they are sought in a run's rows.
std::vector<StateCell> StateCellsOfFormat1(std::string_view rows, const UnitRecord& record);

}  // namespace opdiff
