#include "compat/msprobe/row.h"

#include <algorithm>

#include "formats/json.h"

namespace opdiff::msprobe {

void Row::Add(Severity level, std::string_view message) {
  constexpr std::string_view kPrefixes[] = {"note: ", "warning: ", "error: "};
  if (!messages.empty()) messages += ", ";
  AppendJsonString(messages, std::string(kPrefixes[static_cast<size_t>(level)]).append(message));
  severity = std::max(severity, level);
}

void Row::AddGap(Severity level, std::string_view message) {
  Add(level, message);
  if (gap.empty()) gap = message;
}

void Row::AddLine(std::string_view line) { messages.append(messages.empty() ? "" : "\n").append(line); }

bool Row::RequiresGradDiffers() const {
  return pair->Paired() && pair->target->requires_grad && pair->golden->requires_grad &&
         pair->target->requires_grad != pair->golden->requires_grad;
}

bool Row::TruthDiffers() const {
  const auto differs = [&](size_t i) {
    return diffs[i].word == "Diff" && target.statistic(i).type() == Scalar::Type::kBool &&
           golden.statistic(i).type() == Scalar::Type::kBool;
  };
  return pair->HasTensor() && (differs(kMax) || differs(kMin));
}

void MakeRows(const MeasuredRuns& runs, const OpPair& op, std::vector<Row>& rows) {
  rows.clear();
  const bool has_outputs = op.Either().kind != OpKind::kSaved && op.Either().phase != Phase::kParameterGradient;
  for (const ValuePair& pair : runs.pairing.ValuesOf(op)) {
    Row& row = rows.emplace_back(Row{&pair, Side(pair.target), Side(pair.golden)});
    row.is_output = has_outputs && pair.Either().role == Role::kOutput;
    if (!pair.Paired()) continue;
    if (runs.measurements.basis <= Detail::kStatistics) {
      for (size_t i = 0; i < kStatisticCount; ++i) {
        row.diffs[i] = StatisticDiff::Of(row.target.statistic(i), row.golden.statistic(i));
      }
    } else if (pair.target->IsTensor() && pair.golden->IsTensor()) {
      const auto* metrics = runs.measurements.Get<Metrics>(runs.pairing.IndexOf(pair));
      const bool both_have_files = !pair.target->file.empty() && !pair.golden->file.empty();
      if (both_have_files && pair.target->elements() > 0 && !SameSqueezed(pair.target->shape(), pair.golden->shape())) {
        row.metrics.word = "shape unmatched";
      } else if (metrics != nullptr) {
        row.metrics = MetricCells::Of(*metrics, *pair.target, *pair.golden);
      }
    }
  }
}

}  // namespace opdiff::msprobe
