#pragma once

#include "compare/compare.h"

namespace opdiff {

enum class ModelKind : uint8_t { kOnnx, kOm };

// Throws Error if an option is given that would do nothing for a target of this kind.
void RefuseIdleOptions(const CompareOptions& options, ModelKind target);

}  // namespace opdiff
