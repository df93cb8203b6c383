#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "compare/result.h"

// The wording that the screen and the files share.
namespace opdiff {

std::string_view Name(Verdict verdict);
std::string_view Name(Pattern pattern);
std::string_view Name(State state);

// A relative error to two digits: "8.4%", "0.021%", "3.1e-07".
std::string ErrorText(double error);

// "Different: 1 of 412 operators introduces an error."
std::string Headline(const Result& result);

struct EvidenceLine {
  std::string label;
  std::string text;
};
std::vector<EvidenceLine> Evidence(const Finding& finding, const Result& result);

// The evidence as prose.
std::string Explanation(const Finding& finding, const Result& result);

}  // namespace opdiff
