#include "compat/msprobe/older_rules.h"

#include <cmath>

#include "diagnose/difference.h"

namespace opdiff::msprobe {
namespace {

constexpr std::string_view kShapesDiffer = "The shape of NPU and Bench are inconsistent.";

void Suspect(Row& row, std::string_view verdict, Severity severity) {
  row.verdict = verdict;
  row.severity = severity;
  row.suspect = true;
}

bool FarApart(const Row& row, Edition edition, size_t statistic) {
  const StatisticDiff& diff = row.diffs[statistic];
  // 1.1 counts booleans as 0 and 1.
  if (edition == Edition::k1 && row.target.statistic(statistic).type() == Scalar::Type::kBool) return diff.word != "0";
  if (!diff.word.empty()) return diff.numeric && diff.word != "0";
  const double target = std::abs(row.target.statistic(statistic).Number().value_or(0));
  const double golden = std::abs(row.golden.statistic(statistic).Number().value_or(0));
  return std::abs(diff.diff) / (std::max(target, golden) + 1e-10) > 0.5;
}

void JudgeStatistics(Row& row, Edition edition, bool argument_differs) {
  const bool shapes_differ = row.pair->target->shape() != row.pair->golden->shape();
  // No diff shows that texts, slices or sizes differ.
  bool doubtful = shapes_differ || row.TruthDiffers() || (argument_differs && !row.diffs[kMax].numeric);
  for (size_t i = 0; i < kStatisticCount; ++i) doubtful = doubtful || FarApart(row, edition, i);
  row.verdict = "";
  if (!doubtful) return;
  Suspect(row, "Warning", Severity::kWarning);
  row.AddLine(edition == Edition::k1 ? "Need double check api accuracy." : "Need double check api accuracy. ");
  if (shapes_differ) row.AddLine(kShapesDiffer);
}

void JudgeElements(Row& row, Difference::Kind kind, bool argument_differs) {
  const std::optional<double> cosine = row.metrics.numbers[MetricCells::kCosine];
  const double error = row.metrics.numbers[MetricCells::kMaxAbsolute].value_or(0);
  // The cosine of a 0-d tensor shows only its sign, which is no ground for a "Yes".
  row.verdict = cosine && !row.pair->target->shape().empty() ? "Yes" : "None";
  if (row.metrics.word == "shape unmatched" || kind == Difference::Kind::kSize) {
    Suspect(row, "Unmatched", Severity::kError);
    row.AddLine(kShapesDiffer);
  } else if (kind == Difference::Kind::kNonFinite) {
    Suspect(row, "No", Severity::kError);
    row.AddLine("NPU and Bench have nan or inf in different places, or of different signs.");
  } else if (cosine && std::isnan(*cosine)) {
    Suspect(row, "No", Severity::kError);
    row.AddLine("There is no cosine, since one side is all zeros.");
  } else if (cosine && (*cosine < 0.9 || error > 1 || (*cosine < 0.99 && error > 0.001))) {
    Suspect(row, "No", Severity::kError);
  } else if (argument_differs) {
    row.severity = Severity::kWarning;
    row.AddLine("The scalar parameters of NPU and Bench are inconsistent.");
  }
}

void JudgeChecksums(Row& row, bool argument_differs) {
  row.verdict = "pass";
  if (argument_differs || (row.target.Checksum() != row.golden.Checksum() && !IsDevice(*row.pair->target))) {
    Suspect(row, "Different", Severity::kError);
  }
}

void JudgePair(const MeasuredRuns& runs, Edition edition, Row& row) {
  const Difference::Kind kind = DifferenceOf(runs.pairing, runs.measurements, runs.pairing.IndexOf(*row.pair)).kind;
  const bool argument_differs =
      kind == Difference::Kind::kType || (kind == Difference::Kind::kScalar && !IsDevice(*row.pair->target));
  if (runs.measurements.basis == Detail::kElements) {
    JudgeElements(row, kind, argument_differs);
  } else if (runs.measurements.basis == Detail::kChecksums) {
    JudgeChecksums(row, argument_differs);
  } else {
    JudgeStatistics(row, edition, argument_differs);
  }
}

}  // namespace

void JudgeAsOlder(const MeasuredRuns& runs, Edition edition, std::span<Row> rows) {
  for (Row& row : rows) {
    row.messages.clear();
    row.severity = Severity::kPass;
    if (row.gap.empty() || row.compared || row.metrics.word == "shape unmatched") JudgePair(runs, edition, row);
    if (!row.gap.empty()) {
      if (!row.suspect) row.verdict = runs.measurements.basis == Detail::kElements ? "None" : kAbsent;
      row.severity = std::max(row.severity, Severity::kWarning);
      row.AddLine(row.gap);
    }
    if (edition == Edition::k8 && row.RequiresGradDiffers()) row.AddLine("Requires_grad inconsistent. ");
  }
}

}  // namespace opdiff::msprobe
