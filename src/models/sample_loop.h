#pragma once

#include <functional>
#include <string>

#include "base/progress.h"
#include "models/inputs.h"
#include "models/rejected.h"

namespace opdiff {

// Calls `run` with each sample. A model may take some and not others, so if it throws Rejected, `passed_over` is told
// why, and the next one runs. Throws the first reason if all are rejected. `progress` may be null.
void ForEachSample(const Samples& samples, Progress* progress, const std::function<void(const Sample&)>& run,
                   const std::function<void(const std::string&)>& passed_over);

}  // namespace opdiff
