#include "diagnose/blame/blame.h"

#include <algorithm>
#include <numeric>

#include "base/format.h"
#include "diagnose/blame/graph_judge.h"
#include "diagnose/blame/judges.h"

namespace opdiff {
namespace {

using Kind = Difference::Kind;

// The drift of training excuses a weight's distance from the golden, but not that between its copies. Ranks that have
// parted differ in every weight, which is one fault.
Assessment JudgeStrayWeight(const Item& item, Ledger& ledger, const Excuses& excuses) {
  if (ledger.runs().id.step.value_or(0) == 0 && item.kind() == Kind::kNumeric) {
    const Assessment as_loaded = JudgeWeight(item, ledger, excuses);
    if (as_loaded.state != State::kRounding) return as_loaded;
  }
  const auto is_fault = [](const std::optional<Assessment>& taint) {
    return taint && taint->state == State::kInherited;
  };
  if (is_fault(ledger.taint()) || is_fault(ledger.history().taint)) return ledger.Taint({.state = State::kInherited});
  return ledger.Report(item, Cause::kReplica, kUnknown);
}

Assessment JudgeElements(const Item& item, const Selection& selection, Ledger& ledger, const Excuses& excuses,
                         GraphJudge* graph, std::span<const size_t> strays) {
  if (selection.Ignored(ledger.index())) return JudgeIgnored(item, ledger);
  if (item.pair.target == nullptr) return {.state = State::kGoldenOnly};
  if (const auto overflow = graph != nullptr ? graph->JudgeOverflow(item) : std::nullopt) return *overflow;
  if (item.pair.golden == nullptr) return JudgeUnpaired(item, ledger, excuses);
  if (item.kind() != Kind::kIdentical && item.pair.HasTensor() &&
      ledger.nature().IsUnwritten(ledger.op(), item.value())) {
    return {.state = State::kIgnored, .reason = Reason::kUnwritten};
  }
  if (item.difference.skip == Skip::kAllNan && excuses.EnclosureAgrees())
    return {.state = State::kIgnored, .reason = Reason::kUnused};
  if (item.kind() == Kind::kSkipped) return {.state = State::kNotCompared};
  const Tolerance* tolerance = selection.ToleranceOf(ledger.index());
  if (tolerance != nullptr && item.pair.HasTensor() &&
      (item.kind() == Kind::kIdentical || item.kind() == Kind::kNumeric)) {
    return JudgeByTolerance(item, *tolerance, ledger);
  }
  if ((item.kind() == Kind::kIdentical || item.kind() == Kind::kNumeric) &&
      std::ranges::binary_search(strays, item.index))
    return JudgeStrayWeight(item, ledger, excuses);
  if (item.kind() == Kind::kIdentical) return {.state = State::kIdentical};
  const bool exactly = tolerance != nullptr && tolerance->exact;
  if (item.kind() == Kind::kScalar) return JudgeScalar(item, exactly, ledger);
  if (exactly && !ledger.taint()) return ledger.Report(item, Cause::kTolerance, 0);
  if (graph != nullptr) return graph->Judge(item);
  if (ledger.op().kind == OpKind::kSaved) return JudgeSaved(item, ledger);
  if (item.value().role == Role::kOutput) return JudgeOutput(item, ledger, excuses);
  return ledger.nature().IsWeight(ledger.op(), item.value()) ? JudgeWeight(item, ledger, excuses)
                                                             : JudgeInput(item, ledger, excuses);
}

// Elements are compared in flat order, so a tensor that was reshaped where it should have been transposed has no error.
// Statistics say nothing of that order, and other operators may well lay their results out otherwise.
Assessment JudgeShape(const Item& item, const Assessment& of_elements, const Tolerance* tolerance, Ledger& ledger) {
  if (of_elements.state > State::kRounding || !item.pair.Whole() || ledger.pair().reason >= PairReason::kFused)
    return of_elements;
  const Shape& target = item.value().shape();
  const Shape& golden = item.pair.golden->shape();
  if (target == golden || item.value().elements() != item.pair.golden->elements()) return of_elements;
  const bool exactly = tolerance != nullptr && tolerance->exact;
  if (!exactly && (item.difference.metrics == nullptr || !AxesContradict(target, golden))) return of_elements;
  const bool is_weight = ledger.nature().IsWeight(ledger.op(), item.value());
  const bool after_fault = ledger.taint() && ledger.taint()->state == State::kInherited;
  if (after_fault && !is_weight) return {.state = State::kInherited};
  const Assessment assessment = ledger.Report(item, is_weight ? Cause::kWeight : Cause::kShape, kUnknown);
  if (assessment.state != State::kFaulty) return assessment;
  ledger.last_finding().error = kUnknown;
  ledger.last_finding().particulars =
      Format("has shape {}, against {} in the golden, though their elements agree in flat order", ShapeText(target),
             ShapeText(golden));
  return assessment;
}

// A module's parameter gradients are listed before the gradient that they are computed from; older dumps even list
// them in the forward pass.
std::vector<uint32_t> WalkOrder(const MeasuredRuns& runs, bool follows_golden) {
  const std::vector<Operator>& ops = runs.target.ops;
  std::vector<uint32_t> order(runs.pairing.ops.size());
  std::iota(order.begin(), order.end(), 0);
  if (follows_golden) {
    std::ranges::stable_sort(order, std::less<>(), [&](uint32_t op) { return runs.pairing.ops[op].golden; });
    return order;
  }
  for (size_t op = 0; op + 1 < ops.size(); ++op) {
    if (ops[op].phase == Phase::kParameterGradient && ops[op + 1].phase == Phase::kBackward &&
        ops[op].stem == ops[op + 1].stem)
      std::swap(order[op], order[op + 1]);
  }
  std::stable_partition(order.begin(), order.end(), [&](uint32_t op) {
    const bool is_gradient = op > 0 && op < ops.size() && ops[op].phase == Phase::kParameterGradient;
    return !(is_gradient && ops[op - 1].phase == Phase::kForward && ops[op - 1].stem == ops[op].stem);
  });
  return order;
}

}  // namespace

Diagnosis Blame(const MeasuredRuns& runs, Evidence evidence, const Selection& selection, History& history,
                std::span<const size_t> strays) {
  Diagnosis diagnosis{.values = std::vector<Assessment>(runs.pairing.values.size()), .evidence = std::move(evidence)};
  Ledger ledger(runs, history, diagnosis);
  const Excuses excuses(ledger);
  std::optional<GraphJudge> graph;
  if (runs.target.has_edges) graph.emplace(ledger, excuses);
  for (const size_t op : WalkOrder(runs, ledger.follows_golden())) {
    const bool in_target = op < runs.target.ops.size();
    if (in_target) ledger.Enter(op);
    for (const ValuePair& pair : runs.pairing.ValuesOf(runs.pairing.ops[op])) {
      const Item item(runs, pair);
      GraphJudge* along_edges = graph && pair.target != nullptr ? &*graph : nullptr;
      if (along_edges != nullptr) along_edges->Approach(item);
      const Assessment golden_only{.state = selection.Ignored(op) ? State::kIgnored : State::kGoldenOnly};
      const Assessment assessment =
          in_target ? JudgeShape(item, JudgeElements(item, selection, ledger, excuses, along_edges, strays),
                                 selection.ToleranceOf(op), ledger)
                    : golden_only;
      if (along_edges != nullptr) along_edges->Leave(item, assessment);
      ledger.Record(item, assessment);
    }
  }
  history = ledger.Close();
  return diagnosis;
}

}  // namespace opdiff
