#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "compare/result.h"

// Puts the evidence on an operator into words.
namespace opdiff {

struct EvidenceLine {
  std::string label;
  std::string text;
  bool runs_on = false;  // The text continues the label as one sentence.
};

// The evidence, the source line and a next step.
std::vector<EvidenceLine> FindingLines(const Finding& finding, const Result& result);
// The same as one paragraph.
std::string Explanation(const Finding& finding, const Result& result);

std::vector<EvidenceLine> ExplainedLines(const Explained& explained, const Result& result);

// Empty for Reason::kNone.
std::string_view Why(Reason reason);

}  // namespace opdiff
