#pragma once

#include "diagnose/diagnosis.h"

namespace opdiff {

// A finding against `op`, shown by a pair of values, with all that the records and measurements say filled in.
Finding MakeFinding(const MeasuredRuns& runs, const OpPair& op, size_t pair_index, Cause cause);

// The golden's operator, or all those that a fused one stands for.
std::vector<std::string> GoldenNames(const MeasuredRuns& runs, const OpPair& op);

// The innermost frame that is not the framework's own machinery.
std::optional<Frame> UserFrame(const Run& run, const Operator& op);

// A value within its operator: "output 0", "parameter weight".
std::string Label(const Operator& op, const Value& value);

}  // namespace opdiff
