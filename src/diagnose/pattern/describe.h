#pragma once

#include "diagnose/diagnosis.h"

namespace opdiff {

inline constexpr std::string_view kNarrowSumWords = "lower precision: it seems to keep a long sum in its narrow type";

// Looks at the tensors behind the faults, and gives an item for each. The error is taken against the replay where there
// is one, since inherited error would blur it against the golden.
std::vector<std::optional<Description>> DescribePatterns(const MeasuredRuns& runs, const Evidence& evidence,
                                                         std::span<const Fault> faults, WorkerPool& pool);

// The same for two tensors by themselves. `rms` is the reference's, and `noise` the error that sound elements may have.
Description DescribeError(const TensorPtr& actual, const TensorPtr& reference, double rms, double noise);

// As summary.json and a recording spell it. A name that is not known stands for Pattern::kOther.
std::string_view Name(Pattern pattern);
Pattern ParsePattern(std::string_view name);

}  // namespace opdiff
