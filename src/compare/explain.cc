#include "compare/explain.h"

#include "compare/tally.h"
#include "diagnose/records.h"
#include "run/sharding.h"

namespace opdiff {
namespace {

std::string LayoutOf(const MeasuredRuns& runs, const ValuePair& pair) {
  const std::string own = pair.target != nullptr ? PlacementText(runs.target, *pair.target) : "";
  return own.empty() && pair.golden != nullptr ? PlacementText(runs.golden, *pair.golden) : own;
}

Explained ExplainOne(const MeasuredRuns& runs, const Diagnosis& diagnosis, const OpPair& op) {
  Explained explained{
      .run = runs.id, .op = std::string(op.Either().name), .in_target = op.target != nullptr, .pairing = op.reason};
  if (op.Paired()) explained.golden_ops = GoldenNames(runs, op);
  for (const ValuePair& pair : runs.pairing.ValuesOf(op)) {
    const size_t index = runs.pairing.IndexOf(pair);
    const Assessment& assessment = diagnosis.values[index];
    const bool is_eager_detail = pair.target == nullptr && op.reason >= PairReason::kFused;
    if (is_eager_detail || IsEdgeOnly(pair) ||
        (!pair.HasTensor() && (assessment.state == State::kIdentical || !pair.Paired())))
      continue;
    const Difference difference = DifferenceOf(runs.pairing, runs.measurements, index);
    const Replay* replay = diagnosis.evidence.ReplayOf(index);
    explained.lines.push_back(
        {.label = Label(op.Either(), pair.Either()),
         .assessment = assessment,
         .error = difference.error > 0 ? difference.error : kUnknown,
         .replay = replay != nullptr ? std::optional(*replay) : std::nullopt,
         .skip_reason = assessment.state == State::kNotCompared ? SkipReason(runs, index) : "",
         .layout = LayoutOf(runs, pair),
         .edge = assessment.edge == kNoIndex ? "" : runs.target.NameOf(*runs.pairing.values[assessment.edge].target)});
  }
  return explained;
}

}  // namespace

bool Explain(const std::string& pattern, const MeasuredRuns& runs, const Diagnosis& diagnosis, Result& result) {
  bool matched = false;
  for (const OpPair& op : runs.pairing.ops) {
    // A tensor's name, as tensors.csv gives it, stands for its operator.
    const std::string_view name = op.Either().name;
    if (!Matches(pattern, name) && !(pattern.starts_with(name) && pattern[name.size()] == '.')) continue;
    matched = true;
    if (result.explained.size() < Result::kExplainedKept) {
      result.explained.push_back(ExplainOne(runs, diagnosis, op));
    } else {
      ++result.unexplained;
    }
  }
  return matched;
}

}  // namespace opdiff
