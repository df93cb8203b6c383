#include "report/words.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "base/text.h"

namespace opdiff {
namespace {

std::string_view SideName(const RankLayout& layout) { return layout.golden ? "golden" : "target"; }

std::string Widths(const RankLayout& layout) {
  ShardSettings::Widths widths = {{Parallelism::kTensor, layout.tensor},
                                  {Parallelism::kPipeline, layout.pipeline},
                                  {Parallelism::kData, layout.data}};
  std::erase_if(widths, [](const ShardSettings::Width& width) { return width.ranks == 1; });
  const std::string text = WidthsText(widths);
  return layout.micro_batches > 1 ? Format("{} with {} micro-batches", text, layout.micro_batches) : text;
}

std::string Tensors(const RankLayout& layout) {
  std::vector<std::string> counts;
  if (layout.replicas > 0) counts.push_back(Counted(layout.replicas, "replica"));
  if (layout.slices > 0) counts.push_back(Counted(layout.slices, "sliced tensor"));
  if (layout.sums > 0) counts.push_back(Counted(layout.sums, "partial sum"));
  return counts.empty() ? "" : ": " + Listed(counts);
}

std::string CheckedHeadline(const Result& result) {
  const bool is_whole = result.verdict != Verdict::kIncomplete;
  const bool computes = result.checked->replayed + result.checked->kernels.calls > 0;
  return Format("{}: no NaN, overflow or stray replica in {}{}{}.", is_whole ? "No fault found" : "Incomplete",
                Counted(result.counts.compared, "tensor"), computes ? ", and no wrong kernel" : "",
                is_whole ? "" : "; but some of the run went unchecked");
}

}  // namespace

std::string CheckedText(const Checked& checked) {
  std::string text;
  if (checked.kernels.calls > 0) {
    text = Format("{:.0f}% of {} ran again on the CPU in a wider type. ", std::floor(100 * checked.Share() + 1e-9),
                  Counted(checked.kernels.calls, "kernel call"));
  }
  if (checked.replayed > 0 && checked.kernels.calls == 0)
    text = Format("Formulas replayed {}. ", Counted(checked.replayed, "operator"));
  return text.empty() ? "No operator could be computed again; dump with task \"tensor\", or record with check=True. "
                      : text;
}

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

std::string_view Name(Cause cause) {
  constexpr std::string_view kNames[] = {"input_data",    "weight",     "argument", "kernel",
                                         "undumped_code", "randomness", "shape",    "saved_tensor",
                                         "tolerance",     "replica",    "precision"};
  return kNames[static_cast<size_t>(cause)];
}

std::string_view Name(PairReason reason) {
  constexpr std::string_view kNames[] = {"",      "name",    "order",  "only_tensor", "mapping", "structure",
                                         "moved", "forward", "origin", "views",       "fusion",  "values"};
  return kNames[static_cast<size_t>(reason)];
}

std::string_view Name(State state) {
  constexpr std::string_view kNames[] = {"identical", "rounding",     "faulty",      "inherited",
                                         "ignored",   "not_compared", "target_only", "golden_only"};
  return kNames[static_cast<size_t>(state)];
}

std::string RanksText(const std::vector<int64_t>& ranks) {
  constexpr size_t kRangesShown = 12;
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (size_t start = 0, end = 0, shown = 0; start < ranks.size(); start = ++end, ++shown) {
    if (shown == kRangesShown) return Format("{} and {} more", text, Grouped(ranks.size() - start));
    while (end + 1 < ranks.size() && ranks[end + 1] == ranks[end] + 1) ++end;
    text += Format("{}{}", start > 0 ? ", " : "", ranks[start]);
    if (end > start) text += Format("-{}", ranks[end]);
  }
  return text;
}

std::string ErrorText(double error) {
  if (error == 0) return "0";
  return error >= 1e-4 && error < 1e3 ? TwoDigits(100 * error) + "%" : Format("{:.1e}", error);
}

std::string Headline(const Result& result) {
  const std::string tensors = Counted(result.counts.compared, "tensor");
  const bool one = result.counts.compared == 1;
  const size_t found = result.findings.size();
  if (result.checked && found == 0 && result.counts.compared > 0) return CheckedHeadline(result);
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

std::vector<std::string> LayoutLines(const std::vector<RankLayout>& layouts) {
  std::vector<std::string> lines;
  for (const RankLayout& layout : layouts) {
    lines.push_back(Format("The {} is {} as {}{}.", SideName(layout), layout.stated ? "stated" : "read", Widths(layout),
                           Tensors(layout)));
    for (const std::string& note : layout.notes) lines.push_back("  " + note);
  }
  return lines;
}

Json LayoutJson(const RankLayout& layout) {
  return Json::Object({{"side", SideName(layout)},
                       {"tp", layout.tensor},
                       {"pp", layout.pipeline},
                       {"dp", layout.data},
                       {"micro_batches", layout.micro_batches},
                       {"stated", layout.stated},
                       {"replicas", layout.replicas},
                       {"slices", layout.slices},
                       {"sums", layout.sums},
                       {"notes", Json::Each(layout.notes)}});
}

}  // namespace opdiff
