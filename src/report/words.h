#pragma once

#include <string>
#include <string_view>

#include "compare/result.h"

// The wording that the screen and the files share.
namespace opdiff {

std::string_view Name(Verdict verdict);
std::string_view Name(Pattern pattern);
std::string_view Name(Cause cause);
std::string_view Name(PairReason reason);
std::string_view Name(State state);

// A relative error to two digits: "8.4%", "0.021%", "3.1e-07".
std::string ErrorText(double error);

// "Different: 1 of 412 operators introduces an error."
std::string Headline(const Result& result);

// "bfloat16 rounding", or whatever else explains the errors of this comparison.
std::string Rounding(const Result& result);

// "8.4" or "1,234".
std::string TwoDigits(double number);

}  // namespace opdiff
