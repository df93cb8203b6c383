#include "report/summary.h"

#include <algorithm>

#include "base/format.h"
#include "diagnose/ranks/spread.h"
#include "formats/json.h"
#include "report/evidence_lines.h"
#include "report/layouts.h"
#include "report/words.h"

namespace opdiff {
namespace {

constexpr int kFormat = 1;
constexpr std::string_view kBases[] = {"statistics", "checksums", "elements"};

std::string Number(double number) {
  std::string json;
  AppendJsonNumber(json, number);
  return json;
}

std::string Number(std::optional<int64_t> number) { return number ? std::to_string(*number) : "null"; }

// One item to a line.
std::string List(const std::vector<std::string>& items, std::string_view indent) {
  std::string json = "[";
  for (const std::string& item : items) json += Format("{}\n{}  {}", json.size() > 1 ? "," : "", indent, item);
  return items.empty() ? "[]" : Format("{}\n{}]", json, indent);
}

std::string Texts(std::vector<std::string> texts, std::string_view indent) {
  for (std::string& text : texts) text = JsonString(text);
  return List(texts, indent);
}

using Members = std::vector<std::pair<std::string_view, std::string>>;

std::string Object(const Members& members, std::string_view indent) {
  std::string json = "{";
  for (const auto& [key, value] : members)
    json += Format("{}\n{}  \"{}\": {}", json.size() > 1 ? "," : "", indent, key, value);
  return Format("{}\n{}}}", json, indent);
}

// On one line.
std::string Numbers(const std::vector<int64_t>& numbers) {
  std::string json;
  for (const int64_t number : numbers) json += Format("{}{}", json.empty() ? "" : ", ", number);
  return Format("[{}]", json);
}

std::string SpreadJson(const Finding& finding) {
  std::vector<std::string> ways;
  ways.reserve(finding.others.spread.size());
  for (const Spread& spread : finding.others.spread) {
    ways.push_back(Format(R"({{"ranks": {}, "step": {}, "through": {}, "recorded": {}}})", Numbers(spread.ranks),
                          Number(spread.step), JsonString(spread.through), spread.recorded ? "true" : "false"));
  }
  return List(ways, "      ");
}

std::string FindingJson(const Finding& finding, const Result& result) {
  std::vector<std::string> places;
  places.reserve(finding.places.size());
  for (const Place& place : finding.places) {
    places.push_back(Format(R"({{"op": {}, "tensor": {}, "step": {}, "rank": {}{}}})", JsonString(place.op),
                            JsonString(place.tensor), Number(place.run.step), Number(place.run.rank),
                            place.run.inputs.empty() ? "" : R"(, "sample": )" + JsonString(place.run.inputs)));
  }
  return Object({{"op", JsonString(finding.op)},
                 {"golden_ops", Texts(finding.golden_ops, "      ")},
                 {"tensor", JsonString(finding.tensor)},
                 {"step", Number(finding.run.step)},
                 {"rank", Number(finding.run.rank)},
                 {"pattern", JsonString(Name(finding.pattern))},
                 {"error", Number(finding.error)},
                 {"expected_error", Number(finding.expected_error)},
                 {"explanation", JsonString(Explanation(finding, result))},
                 {"cause", JsonString(Name(finding.cause))},
                 {"sample", finding.run.inputs.empty() ? "null" : JsonString(finding.run.inputs)},
                 {"own_error", finding.replay ? Number(finding.replay->error) : "null"},
                 {"differences", Texts(finding.differences, "      ")},
                 {"places", List(places, "      ")},
                 {"ranks", Numbers(RanksOf(finding))},
                 {"reaches", SpreadJson(finding)},
                 {"ranks_not_compared", Numbers(finding.others.unseen)}},
                "    ");
}

void AddModels(const ModelQuality& models, Members& members) {
  std::vector<std::string> outputs;
  outputs.reserve(models.outputs.size());
  for (const OutputQuality& output : models.outputs) {
    outputs.push_back(Format(R"({{"name": {}, "error": {}, "top1_agreement": {}}})", JsonString(output.name),
                             Number(output.error), output.Top1() ? Number(*output.Top1()) : "null"));
  }
  std::vector<std::string> costs;
  costs.reserve(models.costliest.size());
  for (const LayerCost& cost : models.costliest) {
    costs.push_back(Format(R"({{"golden_op": {}, "precision": {}, "own_error": {}}})", JsonString(cost.op),
                           JsonString(cost.precision), Number(cost.error)));
  }
  members.insert(members.end(), {{"outputs", List(outputs, "  ")},
                                 {"costliest", List(costs, "  ")},
                                 {"seed", models.seed ? std::to_string(*models.seed) : "null"},
                                 {"notes", Texts(models.notes, "  ")}});
}

}  // namespace

std::string RenderSummary(const Result& result) {
  std::vector<std::string> findings;
  findings.reserve(result.findings.size());
  for (const Finding& finding : result.findings) findings.push_back(FindingJson(finding, result));
  std::vector<std::string> warnings = result.gaps;
  warnings.insert(warnings.end(), result.warnings.begin(), result.warnings.end());
  const Counts& counts = result.counts;
  const std::string counts_json = Object({{"compared", std::to_string(counts.compared)},
                                          {"not_compared", std::to_string(counts.not_compared)},
                                          {"target_only", std::to_string(counts.target_only)},
                                          {"golden_only", std::to_string(counts.golden_only)},
                                          {"ignored", std::to_string(counts.ignored)}},
                                         "  ");
  Members members = {{"format", std::to_string(kFormat)},
                     {"verdict", JsonString(Name(result.verdict))},
                     {"counts", counts_json},
                     {"findings", List(findings, "  ")},
                     {"warnings", Texts(warnings, "  ")},
                     {"gaps", Texts(result.gaps, "  ")},
                     {"basis", JsonString(kBases[static_cast<size_t>(result.basis)])}};
  AddModels(result.models, members);
  std::vector<std::string> layouts(result.layouts.size());
  std::ranges::transform(result.layouts, layouts.begin(), LayoutJson);
  members.emplace_back("layouts", List(layouts, "  "));
  return Object(members, "") + "\n";
}

}  // namespace opdiff
