#pragma once

#include <string>
#include <string_view>

#include "compare/compare.h"

// The settings of a comparison as people type them, on the command line or in a file. Each function throws Error for
// a mistake, starting its message with `where`.
namespace opdiff {

// Applies one setting by its name in a file: steps, ranks, include, ignore, precision, quantized, exact, rel_l2, rtol,
// atol or cosine. Patterns add up; any other value replaces an earlier one.
void ApplySetting(std::string_view name, const std::string& value, const std::string& where, CompareOptions& options);

// "PATTERN:rel_l2=0.05,cosine=0.999" or "PATTERN:exact".
void ApplyTolerance(const std::string& text, const std::string& where, CompareOptions& options);

void ApplySettingsFile(const Path& path, CompareOptions& options);

}  // namespace opdiff
