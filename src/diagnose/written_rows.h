#pragma once

#include <optional>

#include "run/run.h"

namespace opdiff {

// How many rows of this output its operator writes, if that is one of torch_npu's that write only the rows of their
// groups. Nothing for any other value, and where the arguments leave a doubt, so that every row counts. Throws Error.
std::optional<uint64_t> WrittenRows(const Run& run, const Value& value);

}  // namespace opdiff
