#pragma once

#include <optional>
#include <string>

#include "diagnose/evidence.h"

namespace opdiff {

// How a compared pair of tensors misses the user's tolerance; nothing if it meets it.
std::optional<std::string> MissedTolerance(const MeasuredRuns& runs, const Evidence& evidence, size_t pair_index,
                                           const Tolerance& tolerance);

}  // namespace opdiff
