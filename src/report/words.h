// The wording that the screen and the files share.

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "compare/result.h"
#include "diagnose/pattern/describe.h"
#include "formats/text/json_text.h"
#include "run/sharding.h"

namespace opdiff {

std::string_view Name(Verdict verdict);
std::string_view Name(Cause cause);
std::string_view Name(PairReason reason);
std::string_view Name(State state);

// A relative error to two digits: "8.4%", "0.021%", "3.1e-07".
std::string ErrorText(double error);

// "Different: 1 of 412 operators introduces an error."
std::string Headline(const Result& result);

// "bfloat16 rounding", or whatever else explains the errors of this comparison.
std::string Rounding(const Result& result);

// "rank 3", or "ranks 0, 2-7". They must be sorted.
std::string RanksText(const std::vector<int64_t>& ranks);
// "8.4" or "1,234".
std::string TwoDigits(double number);

// For each side that was joined, a line with its widths and counts, and then its notes.
std::vector<std::string> LayoutLines(const std::vector<RankLayout>& layouts);

// One object of `layouts` in summary.json.
Json LayoutJson(const RankLayout& layout);

// How much of a run without a golden was computed again, as sentences that end in a space.
std::string CheckedText(const Checked& checked);

}  // namespace opdiff
