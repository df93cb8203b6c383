#pragma once

#include <string>

#include "compare/compare.h"

namespace opdiff::python {

// Applies one keyword argument of opdiff.compare, given as the text that its flag would take. Throws ValueError for a
// wrong value, and Error for a bad settings file.
void ApplyOption(const std::string& name, const std::string& value, CompareOptions& options);

}  // namespace opdiff::python
