// These take the words after "compare" (with -m offline_model among them) or after "offline_dump", and parse them
// themselves; -h has been dealt with. Each throws Error if it can do nothing at all. `progress` may be null.

#pragma once

#include <span>
#include <string>

#include "base/progress.h"
#include "compat/msaccucmp/outputs.h"

namespace opdiff::msprobe {

msaccucmp::Outcome CompareOfflineModel(std::span<const std::string> words, Progress* progress);

msaccucmp::Outcome OfflineDump(std::span<const std::string> words, Progress* progress);

// The messages about models name the main command's flags, some of which these commands spell otherwise.
std::string WithOfflineFlags(std::string message);

}  // namespace opdiff::msprobe
