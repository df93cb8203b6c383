#include "opdiff/compare.h"

#include "base/format.h"
#include "base/shortage.h"
#include "compare/options.h"
#include "report/evidence_lines.h"
#include "report/report_files.h"
#include "report/screen.h"
#include "report/words.h"

namespace opdiff {
namespace {

Comparison::Verdict Publish(Verdict verdict) {
  switch (verdict) {
    case Verdict::kIdentical:
      return Comparison::Verdict::kIdentical;
    case Verdict::kRounding:
      return Comparison::Verdict::kRounding;
    case Verdict::kDifferent:
      return Comparison::Verdict::kDifferent;
    case Verdict::kIncomplete:
      break;
  }
  return Comparison::Verdict::kIncomplete;
}

Comparison::Finding Publish(const Finding& finding, const Result& result) {
  return {.op = finding.op,
          .golden_ops = finding.golden_ops,
          .tensor = finding.tensor,
          .step = finding.run.step,
          .rank = finding.run.rank,
          .pattern = std::string(Name(finding.pattern)),
          .error = finding.error,
          .expected_error = finding.expected_error,
          .explanation = Explanation(finding, result)};
}

Comparison Publish(const Result& result) {
  Comparison comparison{.verdict = Publish(result.verdict),
                        .counts = {.compared = result.counts.compared,
                                   .not_compared = result.counts.not_compared,
                                   .target_only = result.counts.target_only,
                                   .golden_only = result.counts.golden_only,
                                   .ignored = result.counts.ignored},
                        .warnings = GapsAndWarnings(result),
                        .screen = RenderScreen(result, {}),
                        .summary_json = RenderSummary(result)};
  for (const Finding& finding : result.findings) comparison.findings.push_back(Publish(finding, result));
  return comparison;
}

Comparison CompareAndPublish(const Path& target, const Path& golden, const Comparison::Options& options) {
  if (options.threads < 0 || static_cast<size_t>(options.threads) > kMaxThreads) {
    Fail("threads: {} is out of range; give 1 to {}, or 0 for all cores", options.threads, kMaxThreads);
  }
  CompareOptions compare{.target = target, .golden = golden};
  if (!options.settings.empty()) ApplySettingsFile(options.settings, compare);
  WorkerPool pool(options.threads);
  const std::optional<Path> output = options.output.empty() ? std::nullopt : std::optional(options.output);
  return Publish(CompareAndReport(compare, output, pool));
}

}  // namespace

Comparison ComparePaths(const Path& target, const Path& golden, const Comparison::Options& options) {
  try {
    return CompareAndPublish(target, golden, options);
  } catch (const Shortage& shortage) {
    throw Error(shortage.what());
  }
}

}  // namespace opdiff
