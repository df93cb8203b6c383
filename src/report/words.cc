#include "report/words.h"

#include <cmath>

#include "base/format.h"
#include "base/text.h"

namespace opdiff {
namespace {

std::string Rounding(const Result& result) {
  return result.precision ? Format("{} rounding", Name(*result.precision)) : "rounding";
}

std::string TwoDigits(double number) {
  if (number >= 1e6) return Format("{:.1e}", number);
  return number >= 9.95 ? Grouped(static_cast<uint64_t>(std::llround(number))) : Format("{:.2g}", number);
}

std::string ErrorAgainstExpected(const Finding& finding) {
  if (std::isinf(finding.error)) return "is not zero, while the golden is all zero";
  const std::string text = "differs by " + ErrorText(finding.error);
  if (!(finding.expected_error > 0)) return text + ", where it must be exact";
  return Format("{}, {} times the most that is expected", text, TwoDigits(finding.error / finding.expected_error));
}

}  // namespace

std::string_view Name(Verdict verdict) {
  constexpr std::string_view kNames[] = {"identical", "rounding", "different", "incomplete"};
  return kNames[static_cast<size_t>(verdict)];
}

std::string_view Name(Pattern pattern) {
  constexpr std::string_view kNames[] = {"input",       "parameter", "nonfinite", "scale",     "offset", "transpose",
                                         "permutation", "region",    "outliers",  "precision", "other"};
  return kNames[static_cast<size_t>(pattern)];
}

std::string_view Name(State state) {
  constexpr std::string_view kNames[] = {"identical", "rounding",     "faulty",      "inherited",
                                         "ignored",   "not_compared", "target_only", "golden_only"};
  return kNames[static_cast<size_t>(state)];
}

std::string ErrorText(double error) {
  if (error == 0) return "0";
  return error >= 1e-4 && error < 1e3 ? TwoDigits(100 * error) + "%" : Format("{:.1e}", error);
}

std::string Headline(const Result& result) {
  const std::string tensors = Counted(result.counts.compared, "tensor");
  const bool one = result.counts.compared == 1;
  const size_t found = result.findings.size();
  switch (result.verdict) {
    case Verdict::kIdentical:
      if (result.basis == Detail::kElements)
        return Format("Identical: {} {} exactly.", tensors, one ? "matches" : "match");
      return Format("Identical: the {} of {} match exactly.",
                    result.basis == Detail::kChecksums ? "checksums" : "statistics", tensors);
    case Verdict::kRounding:
      return Format("Rounding only: {} {} within what {} explains.", tensors, one ? "agrees" : "agree",
                    Rounding(result));
    case Verdict::kDifferent:
      if (result.loose)
        return Format("Different: {} of {} {} wrong.", Grouped(found), tensors, found == 1 ? "is" : "are");
      return Format("Different: {} of {} {} an error.", Grouped(found),
                    Counted(std::max<uint64_t>(result.operators, found), "operator"),
                    found == 1 ? "introduces" : "introduce");
    default:
      if (result.counts.compared == 0) return "Incomplete: nothing was compared.";
      return Format("Incomplete: no fault in the {} compared, but some of the data went unchecked.", tensors);
  }
}

std::vector<EvidenceLine> Evidence(const Finding& finding, const Result& result) {
  std::vector<EvidenceLine> lines;
  if (finding.input_error == 0) {
    lines.push_back({"inputs", "are identical"});
  } else if (!std::isnan(finding.input_error)) {
    lines.push_back(
        {"inputs", Format("differ by {}, which {} explains", ErrorText(finding.input_error), Rounding(result))});
  }
  const bool measured = finding.error > 0 && finding.pattern != Pattern::kNonFinite;
  lines.push_back({finding.label, measured ? ErrorAgainstExpected(finding) : finding.particulars});
  if (measured && !finding.particulars.empty()) lines.push_back({"pattern", finding.particulars});
  return lines;
}

std::string Explanation(const Finding& finding, const Result& result) {
  std::string text;
  for (const EvidenceLine& line : Evidence(finding, result)) {
    text += Format("{}{} {}", text.empty() ? "" : "; ", line.label, line.text);
  }
  return text;
}

}  // namespace opdiff
