#include "report/evidence_lines.h"
#include "report/html/parts.h"
#include "report/words.h"

namespace opdiff::html {
namespace {

// summary.json has them all.
constexpr size_t kItemsKept = 1000;

template <typename Item>
std::span<const Item> First(const std::vector<Item>& items) {
  return std::span(items).first(std::min(items.size(), kItemsKept));
}

Json LinesJson(const std::vector<EvidenceLine>& lines) {
  return Json::Each(lines, [](const EvidenceLine& line) { return Json::List({line.label, line.text}); });
}

Json FindingJson(const Finding& finding, const Result& result) {
  const auto place = [](const Place& other) {
    return Json::Object({{"run", other.run.ToString()}, {"op", other.op}, {"tensor", other.tensor}});
  };
  return Json::Object({{"run", finding.run.ToString()},
                       {"op", finding.op},
                       {"tensor", finding.tensor},
                       {"label", finding.label},
                       {"goldenOps", Json::Each(finding.golden_ops)},
                       {"cause", Name(finding.cause)},
                       {"pattern", Name(finding.pattern)},
                       {"lines", LinesJson(FindingLines(finding, result))},
                       {"places", Json::Each(First(finding.places), place)},
                       {"placeCount", finding.places.size()}});
}

Json CountsJson(const Result& result) {
  const Counts& counts = result.counts;
  return Json::Object({{"compared", counts.compared},
                       {"not_compared", counts.not_compared},
                       {"target_only", counts.target_only},
                       {"golden_only", counts.golden_only},
                       {"ignored", counts.ignored},
                       {"inheriting", result.findings.empty() ? 0 : result.inheriting},
                       {"findings", result.findings.size()},
                       {"gaps", result.gaps.size()},
                       {"warnings", result.warnings.size()}});
}

Json ModelsJson(const ModelQuality& models) {
  const auto output = [](const OutputQuality& one) {
    return Json::Object({{"name", one.name},
                         {"error", one.error},
                         {"agreeing", one.agreeing},
                         {"rows", one.rows},
                         {"exact", one.exact}});
  };
  const auto cost = [](const LayerCost& one) {
    return Json::Object({{"op", one.op}, {"precision", one.precision}, {"error", one.error}});
  };
  // The seed is text, since JavaScript's numbers hold only 53 bits.
  return Json::Object({{"outputs", Json::Each(First(models.outputs), output)},
                       {"costliest", Json::Each(First(models.costliest), cost)},
                       {"seed", models.seed ? std::to_string(*models.seed) : ""},
                       {"notes", Json::Each(First(models.notes))}});
}

}  // namespace

Json ResultJson(const Result& result) {
  const auto finding = [&](const Finding& one) { return FindingJson(one, result); };
  const auto explained = [&](const Explained& one) {
    return Json::Object(
        {{"run", one.run.ToString()}, {"op", one.op}, {"lines", LinesJson(ExplainedLines(one, result))}});
  };
  return Json::Object({{"verdict", Name(result.verdict)},
                       {"headline", Headline(result)},
                       {"rounding", Rounding(result)},
                       {"loose", result.loose},
                       {"statisticsAlone", result.basis == Detail::kStatistics},
                       {"largestError", result.largest_error},
                       {"largestErrorTensor", result.largest_error_tensor},
                       {"counts", CountsJson(result)},
                       {"models", ModelsJson(result.models)},
                       {"findings", Json::Each(First(result.findings), finding)},
                       {"gaps", Json::Each(First(result.gaps))},
                       {"warnings", Json::Each(First(result.warnings))},
                       {"explained", Json::Each(result.explained, explained)}});
}

}  // namespace opdiff::html
