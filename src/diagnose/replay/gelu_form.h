#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "diagnose/diagnosis.h"

// GELU has three forms that differ by 0.02% or more, and torch_npu takes the tanh form whichever is asked for. The
// difference is real, so it is a finding, but one with a known cause.
namespace opdiff {

// The finding's particulars, if its operator is a GELU that rightly computes another form than the golden does. Where
// the golden has no GELU there, the form that was asked for stands in for it.
std::optional<std::string> DescribeGeluForms(const MeasuredRuns& runs, const Evidence& evidence, const Fault& fault);

}  // namespace opdiff
