#include "report/words.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "base/text.h"

namespace opdiff {

std::string Rounding(const Result& result) {
  if (result.by_tolerance) return "your tolerance";
  if (result.quantized) return "quantization";
  return result.precision ? Format("{} rounding", Name(*result.precision)) : "rounding";
}

std::string TwoDigits(double number) {
  if (!(number < 1e6)) return Format("{:.1e}", number);
  return number >= 9.95 ? Grouped(static_cast<uint64_t>(std::llround(number))) : Format("{:.2g}", number);
}

std::string_view Name(Verdict verdict) {
  constexpr std::string_view kNames[] = {"identical", "rounding", "different", "incomplete"};
  return kNames[static_cast<size_t>(verdict)];
}

std::string_view Name(Pattern pattern) {
  constexpr std::string_view kNames[] = {"input",       "parameter", "nonfinite", "scale",     "offset", "transpose",
                                         "permutation", "region",    "outliers",  "precision", "other"};
  return kNames[static_cast<size_t>(pattern)];
}

std::string_view Name(Cause cause) {
  constexpr std::string_view kNames[] = {"input_data",    "weight",     "argument", "kernel",
                                         "undumped_code", "randomness", "shape",    "saved_tensor",
                                         "tolerance",     "replica",    "precision"};
  return kNames[static_cast<size_t>(cause)];
}

std::string_view Name(PairReason reason) {
  constexpr std::string_view kNames[] = {"",      "name",    "order",  "only_tensor", "mapping", "structure",
                                         "moved", "forward", "origin", "fusion",      "values"};
  return kNames[static_cast<size_t>(reason)];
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
      return Format("Rounding only: {} {} within {}.", tensors, one ? "agrees" : "agree",
                    result.by_tolerance ? Rounding(result) : Format("what {} explains", Rounding(result)));
    case Verdict::kDifferent:
      if (std::any_of(result.findings.begin(), result.findings.end(),
                      [](const Finding& finding) { return !finding.places.empty(); })) {
        uint64_t places = found;
        for (const Finding& finding : result.findings) places += finding.places.size();
        return Format("Different: {}, in {} among {}.", Counted(found, "fault"), Counted(places, "place"),
                      Counted(result.operators, "operator"));
      }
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

}  // namespace opdiff
