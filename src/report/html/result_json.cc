#include <cmath>

#include "report/evidence_lines.h"
#include "report/html/page_data.h"
#include "report/summary.h"
#include "report/words.h"

namespace opdiff::html {
namespace {

// summary.json has them all.
constexpr size_t kItemsKept = 1000;
// Beyond these, a tensor keeps in the page the state that its own run gave it.
constexpr size_t kRevisionsKept = 100'000;

template <typename Item>
std::span<const Item> First(const std::vector<Item>& items, size_t count = kItemsKept) {
  return std::span(items).first(std::min(items.size(), count));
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
                       {"lines", LinesJson(FindingLines(finding, result))},
                       {"places", Json::Each(First(finding.places), place)},
                       {"placeCount", finding.places.size()}});
}

// The lists may be cut, so their sizes are here too.
Json AllCountsJson(const Result& result) {
  Json counts = CountsJson(result.counts);
  counts.Add("inheriting", result.findings.empty() ? 0 : result.inheriting);
  counts.Add("findings", result.findings.size());
  counts.Add("gaps", result.gaps.size());
  counts.Add("warnings", result.warnings.size());
  return counts;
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

// A cell's state is a letter, and its error is in hundredths of a decade, which keeps a thousand rows small.
Json MapRowJson(const RankMap::Row& row) {
  constexpr std::string_view kLetters = "erfinnnn";
  std::string states;
  for (const Cell& cell : row.cells) states += kLetters[static_cast<size_t>(cell.state)];
  const auto error = [](const Cell& cell) {
    const double level = 100 * std::log10(static_cast<double>(cell.error));
    return std::isfinite(level) ? Json(std::lround(level)) : Json(level);
  };
  const auto event = [](const RankMap::Event& one) {
    return Json::Object({{"op", one.op}, {"name", one.name}, {"from", one.from < 0 ? Json() : Json(one.from)}});
  };
  return Json::Object({{"run", row.run.ToString()},
                       {"step", row.run.step},
                       {"rank", row.run.rank},
                       {"ops", row.ops},
                       {"states", states},
                       {"errors", Json::Each(row.cells, error)},
                       {"events", Json::Each(row.events, event)}});
}

Json RankMapJson(const RankMap& map) {
  return Json::Object({{"rows", Json::Each(map.rows, MapRowJson)}, {"stepsLeftOut", map.steps_left_out}});
}

Json RevisionJson(const Revision& revision) {
  return Json::List({revision.run.ToString(), revision.tensor, Name(revision.state)});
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
                       {"counts", AllCountsJson(result)},
                       {"models", ModelsJson(result.models)},
                       {"findings", Json::Each(First(result.findings), finding)},
                       {"layouts", Json::Each(LayoutLines(result.layouts))},
                       {"revisions", Json::Each(First(result.revisions, kRevisionsKept), RevisionJson)},
                       {"rankMap", RankMapJson(result.rank_map)},
                       {"gaps", Json::Each(First(result.gaps))},
                       {"warnings", Json::Each(First(result.warnings))},
                       {"explained", Json::Each(result.explained, explained)}});
}

}  // namespace opdiff::html
