#include "report/report_files.h"

#include "base/format.h"
#include "formats/text/json_text.h"
#include "judge/ranks/across.h"
#include "report/evidence_lines.h"
#include "report/words.h"

namespace opdiff {
namespace {

constexpr int kFormat = 1;
constexpr std::string_view kBases[] = {"statistics", "checksums", "elements"};

Json SpreadJson(const Spread& spread) {
  return Json::Object({{"ranks", Json::Each(spread.ranks)},
                       {"step", spread.step},
                       {"through", spread.through},
                       {"recorded", spread.recorded}});
}

Json PlaceJson(const Place& place) {
  Json json =
      Json::Object({{"op", place.op}, {"tensor", place.tensor}, {"step", place.run.step}, {"rank", place.run.rank}});
  if (!place.run.inputs.empty()) json.Add("sample", place.run.inputs);
  return json;
}

Json PortJson(const Finding& finding) {
  const auto line = [](const std::optional<Frame>& frame) {
    return frame ? Json(Format("{}:{}", frame->file, frame->line)) : Json();
  };
  const PortDetails& port = *finding.port;
  return Json::Object({{"view", port.view},
                       {"line", line(finding.call_site)},
                       {"golden_line", line(port.golden_site)},
                       {"text", port.text},
                       {"position", port.position},
                       {"heads", Json::Each(port.heads)}});
}

Json FindingJson(const Finding& finding, const Result& result) {
  return Json::Object({{"op", finding.op},
                       {"golden_ops", Json::Each(finding.golden_ops)},
                       {"tensor", finding.tensor},
                       {"step", finding.run.step},
                       {"rank", finding.run.rank},
                       {"pattern", Name(finding.pattern)},
                       {"error", finding.error},
                       {"expected_error", finding.expected_error},
                       {"explanation", Explanation(finding, result)},
                       {"cause", Name(finding.cause)},
                       {"sample", finding.run.inputs.empty() ? Json() : Json(finding.run.inputs)},
                       {"own_error", finding.replay ? Json(finding.replay->error) : Json()},
                       {"differences", Json::Each(finding.differences)},
                       {"places", Json::Each(finding.places, PlaceJson)},
                       {"ranks", Json::Each(RanksOf(finding))},
                       {"reaches", Json::Each(finding.others.spread, SpreadJson)},
                       {"module", finding.module_path},
                       {"ranks_not_compared", Json::Each(finding.others.unseen)},
                       {"port", finding.port ? PortJson(finding) : Json()}});
}

Json OutputJson(const OutputQuality& output) {
  return Json::Object({{"name", output.name},
                       {"error", output.error},
                       {"top1_agreement", output.Top1()},
                       {"kl_divergence", output.Divergence()}});
}

Json CostJson(const LayerCost& cost) {
  return Json::Object({{"golden_op", cost.op},
                       {"precision", cost.precision},
                       {"own_error", cost.error},
                       {"output_error", cost.output_error},
                       {"remaining_error", cost.remaining_error}});
}

Json CheckedJson(const Checked& checked) {
  Json unchecked = Json::Object({});
  for (const auto& [kernel, calls] : checked.kernels.unchecked) unchecked.Add(kernel, calls);
  return Json::Object({{"replayed", checked.replayed},
                       {"calls", checked.kernels.calls},
                       {"share", checked.Share()},
                       {"unchecked", unchecked}});
}

constexpr const char* kSummary = "summary.json";
constexpr const char* kTable = "tensors.csv";
constexpr const char* kReport = "report.html";
constexpr const char* kPairs = "pairs.yaml";

void RefuseToReplace(const Path& input, const Path& folder) {
  for (const char* name : {kSummary, kTable, kReport}) {
    std::error_code absent;
    if (std::filesystem::equivalent(input, folder / name, absent))
      Fail("{}: is an input, and would be replaced; choose another folder with -o", input.native());
  }
}

}  // namespace

Json CountsJson(const Counts& counts) {
  return Json::Object({{"compared", counts.compared},
                       {"not_compared", counts.not_compared},
                       {"target_only", counts.target_only},
                       {"golden_only", counts.golden_only},
                       {"ignored", counts.ignored}});
}

std::string RenderSummary(const Result& result) {
  const auto finding = [&](const Finding& one) { return FindingJson(one, result); };
  const Json summary =
      Json::Object({{"format", kFormat},
                    {"verdict", Name(result.verdict)},
                    {"counts", CountsJson(result.counts)},
                    {"findings", Json::Each(result.findings, finding)},
                    {"warnings", Json::Each(GapsAndWarnings(result))},
                    {"gaps", Json::Each(result.gaps)},
                    {"basis", kBases[static_cast<size_t>(result.basis)]},
                    {"outputs", Json::Each(result.models.outputs, OutputJson)},
                    {"costliest", Json::Each(result.models.costliest, CostJson)},
                    {"seed", result.models.seed},
                    {"notes", Json::Each(result.models.notes)},
                    {"layouts", Json::Each(result.layouts, LayoutJson)},
                    {"keep_wide", result.models.keep_wide ? Json::Each(*result.models.keep_wide) : Json()},
                    {"checked", result.checked ? CheckedJson(*result.checked) : Json()}});
  return summary.Spaced(2) + "\n";
}

std::vector<std::string> GapsAndWarnings(const Result& result) {
  std::vector<std::string> texts = result.gaps;
  texts.insert(texts.end(), result.warnings.begin(), result.warnings.end());
  return texts;
}

RunsObserver ObserveFor(ShareSink& sink, WorkerPool& pool) {
  return [&sink, &pool](const MeasuredRuns& runs, const Diagnosis& diagnosis, bool in_turn) -> Handover {
    std::vector<CsvRows> held;
    // A run of any size may come in turn, so its rows are not held.
    std::vector<StateCell> open = MakeTableRows(runs, diagnosis, pool, [&](const CsvRows& rows) {
      if (!rows.bytes().empty()) in_turn ? sink.AddRows(rows) : held.push_back(rows);
    });
    RunPage page = ListRun(runs, diagnosis);
    if (sink.HasRoomFor(page.blamed)) FillPage(runs, diagnosis, pool, page);
    return [&sink, run = runs.id, open = std::move(open), held = std::move(held), page = std::move(page)] {
      for (const CsvRows& rows : held) sink.AddRows(rows);
      sink.EndRows(run, open);
      sink.AddPage(page);
    };
  };
}

ReportFiles::ReportFiles(const Path& folder) : folder_(folder), table_(folder / kTable), report_(folder / kReport) {}

void ReportFiles::Commit(const Result& result, const Invocation& invocation) {
  OutputFile summary(folder_.path() / kSummary);
  summary.Write(RenderSummary(result));
  std::vector files = {&table_.Finish(result.revisions), &report_.Finish(result, invocation)};
  // A file that was given back may hold the user's corrections.
  const auto is_input = [&](const std::vector<std::string>& option) {
    std::error_code absent;
    return std::filesystem::equivalent(option.back(), folder_.path() / kPairs, absent);
  };
  std::optional<OutputFile> pairs;
  if (!result.pairs.empty() && std::ranges::none_of(invocation.options, is_input)) {
    pairs.emplace(folder_.path() / kPairs).Write(result.pairs);
    files.push_back(&*pairs);
  }
  // Whoever finds the summary finds the others.
  files.push_back(&summary);
  OutputFile::CommitTogether(files);
}

void CheckReportFolder(const CompareOptions& options, const Path& folder) {
  CheckOutputFolder(folder);
  RefuseToReplace(options.target, folder);
  RefuseToReplace(options.golden, folder);
  for (const std::vector<std::string>& option : InvocationOf(options).options) RefuseToReplace(option.back(), folder);
}

Result CompareAndReport(const CompareOptions& options, const std::optional<Path>& output, WorkerPool& pool,
                        Progress* progress) {
  if (!output) return Compare(options, pool, {}, progress);
  CheckReportFolder(options, *output);
  ReportFiles files(*output);
  Result result = Compare(options, pool, ObserveFor(files, pool), progress);
  files.Commit(result, InvocationOf(options));
  return result;
}

}  // namespace opdiff
