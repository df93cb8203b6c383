#pragma once

#include "compat/msprobe/flags.h"

namespace opdiff::msprobe {

// Sets what the compare.json of the older command line says. Relative paths start from the working folder, as there.
// Throws Error for a mistake, and for a key that selects a mode that is not built.
void ReadCompareJson(const Path& path, CompareFlags& flags);

}  // namespace opdiff::msprobe
