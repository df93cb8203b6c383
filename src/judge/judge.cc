#include "judge/judge.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "judge/alone.h"
#include "judge/lockstep.h"
#include "judge/rules.h"

namespace opdiff {
namespace {

using Kind = Difference::Kind;

// The drift of training excuses a weight's distance from the golden, but not that between its copies. Ranks that have
// parted differ in every weight, which is one fault.
Assessment JudgeStrayWeight(const MeasuredPair& item, Walk& walk, const BenignCases& benign) {
  if (walk.runs().id.step.value_or(0) == 0 && item.kind() == Kind::kNumeric) {
    const Assessment as_loaded = JudgeWeight(item, walk, benign);
    if (as_loaded.state != State::kRounding) return as_loaded;
  }
  if (IsFault(walk.edges().run().fault) || IsFault(walk.EarlierFault())) return {.state = State::kInherited};
  return walk.Report(item, kNoLimit, {.cause = Cause::kReplica, .symptom = Symptom::kStrayWeight});
}

// These two go by the user's settings, and also take values that are identical.
Assessment JudgeIgnored(const MeasuredPair& item, Walk& walk) {
  // An error within rounding flows on as any other does. A larger one must not be blamed on what follows.
  if (item.Gradual()) {
    const LimitCheck check = walk.CheckOf(item, {.several_operators = true});
    if (check.Within()) walk.Accept(item, check);
  }
  return {.state = State::kIgnored, .reason = Reason::kByUser};
}

Assessment JudgeByTolerance(const MeasuredPair& item, const Tolerance& tolerance, Walk& walk) {
  const bool miss =
      MissedTolerance(walk.runs(), walk.evidence().OutsideOf(item.index), item.index, tolerance).has_value();
  const LimitCheck check{.expected = tolerance.exact ? 0 : tolerance.relative_l2.value_or(kUnknown)};
  if (!miss && item.kind() == Difference::Kind::kIdentical) return check.As(State::kIdentical);
  if (!miss) return walk.Accept(item, check, Reason::kTolerance);
  // A miss is never excused, but it can be the consequence of an earlier finding, or of an ignored operator.
  if (walk.op().IsWeight(item.value())) {
    const Edges::Known* known = walk.edges().Find(item);
    if (known != nullptr && IsWrong(known->assessment.state)) return check.As(State::kInherited);
  } else {
    const std::optional<Assessment>& before = walk.Before().fault;
    if (IsFault(before)) return check.As(State::kInherited);
    if (const auto excused = walk.Inherited(item, {}); excused && excused->reason == Reason::kAfterIgnored)
      return check.As(*excused);
  }
  return walk.Report(item, check, {Cause::kTolerance});
}

// The rules that remember something from one value to the next.
struct Rules {
  explicit Rules(Walk& walk) : benign(walk), in_lockstep(walk), alone(walk) {}

  BenignCases benign;
  LockstepRules in_lockstep;
  AloneRules alone;
};

Assessment JudgeElements(const MeasuredPair& item, const Selection& selection, Walk& walk, Rules& rules) {
  const BenignCases& benign = rules.benign;
  const Evidence& evidence = walk.evidence();
  const Tolerance* tolerance = selection.ToleranceOf(walk.index());
  if (evidence.in_lockstep && (selection.Ignored(walk.index()) || tolerance != nullptr)) rules.in_lockstep.Excuse(item);
  if (selection.Ignored(walk.index())) return JudgeIgnored(item, walk);
  // A kernel that was found wrong while it ran is so whatever the golden holds.
  if (const auto kernel = evidence.kernels.find(item.index); kernel != evidence.kernels.end() && tolerance == nullptr)
    return walk.Report(
        item, kNoLimit,
        {kernel->second->sums_narrowly ? Cause::kPrecision : Cause::kKernel, kNoIndex, Symptom::kFailsCheck});
  if (evidence.alone) return rules.alone.Judge(item);
  if (evidence.in_lockstep && (tolerance == nullptr || item.difference.metrics == nullptr))
    return rules.in_lockstep.Judge(item);
  if (const auto overflow = JudgeOverflow(item, walk)) return *overflow;
  if (item.pair.golden == nullptr) return JudgeUnpaired(item, walk, benign);
  if (item.kind() != Kind::kIdentical && item.pair.HasTensor() && walk.op().IsUnwritten(item.value()))
    return {.state = State::kIgnored, .reason = Reason::kUnwritten};
  if (item.difference.skip == Skip::kAllNan && benign.EnclosureAgrees())
    return {.state = State::kIgnored, .reason = Reason::kUnused};
  // Two optimizers may take their weights in another order.
  if (item.kind() == Kind::kSize && walk.expectation().UpdatesWeights(walk.index()))
    return {.state = State::kIgnored, .reason = Reason::kOtherForm};
  if (item.kind() == Kind::kSkipped) return {.state = State::kNotCompared};
  const bool measured = item.kind() == Kind::kIdentical || item.kind() == Kind::kNumeric;
  if (tolerance != nullptr && item.pair.HasTensor() && measured) return JudgeByTolerance(item, *tolerance, walk);
  if (measured && std::ranges::binary_search(walk.evidence().stray_weights, item.index))
    return JudgeStrayWeight(item, walk, benign);
  if (item.kind() == Kind::kIdentical) return {.state = State::kIdentical};
  const bool exactly = tolerance != nullptr && tolerance->exact;
  if (item.kind() == Kind::kScalar) return JudgeScalar(item, exactly, walk);
  if (exactly && !walk.arriving().fault) return walk.Report(item, {}, {Cause::kTolerance});
  if (walk.op().kind == OpKind::kSaved) return JudgeSaved(item, walk);
  if (item.value().role == Role::kOutput) return JudgeOutput(item, walk, benign);
  return walk.IsWeight(item.value()) ? JudgeWeight(item, walk, benign) : JudgeInput(item, walk, benign);
}

// Elements are compared in flat order, so a tensor that was reshaped where it should have been transposed has no error.
// Statistics say nothing of that order, and other operators may well lay their results out otherwise.
Assessment JudgeShape(const MeasuredPair& item, const Assessment& of_elements, const Tolerance* tolerance, Walk& walk) {
  if (of_elements.state > State::kRounding || !item.pair.Paired() || walk.pair().reason >= PairReason::kFused)
    return of_elements;
  const Shape& target = item.value().shape();
  const Shape& golden = item.pair.golden->shape();
  if (target == golden || item.value().elements() != item.pair.golden->elements()) return of_elements;
  const bool exactly = tolerance != nullptr && tolerance->exact;
  // Where a runtime has run this very node, no layout of a compiler's is in play.
  const bool of_node =
      walk.compiled() && walk.evidence().ReplayOf(item.index) != nullptr && item.kind() == Kind::kIdentical;
  const bool contradict =
      of_node ? !SameSqueezed(target, golden) : item.difference.metrics != nullptr && AxesContradict(target, golden);
  if (!exactly && !contradict) return of_elements;
  const bool is_weight = walk.op().IsWeight(item.value());
  const bool after_fault = IsFault(walk.Before().fault);
  if (after_fault && !is_weight) return {.state = State::kInherited};
  return walk.Report(item, kNoLimit,
                     {.cause = is_weight ? Cause::kWeight : Cause::kShape, .symptom = Symptom::kFlatOrder});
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

Judgement JudgeRuns(const MeasuredRuns& runs, const Evidence& evidence, const Selection& selection, History& history) {
  Judgement judgement{.values = std::vector<Assessment>(runs.pairing.values.size())};
  Walk walk(runs, evidence, history, judgement);
  Rules rules(walk);
  const std::optional<SavedOrder>& order = walk.edges().order();
  for (const size_t op : WalkOrder(runs, order && order->follows_golden())) {
    if (op < runs.target.ops.size()) walk.Enter(op);
    for (const ValuePair& pair : runs.pairing.ValuesOf(runs.pairing.ops[op])) {
      const MeasuredPair item(runs, pair);
      if (pair.target == nullptr) {
        const bool ignored = selection.Ignored(op);
        judgement.values[item.index] = {
            .state = ignored ? State::kIgnored : State::kGoldenOnly,
            .reason = ignored && op < runs.target.ops.size() ? Reason::kByUser : Reason::kNone};
        continue;
      }
      walk.Approach(item);
      const Assessment of_elements = JudgeElements(item, selection, walk, rules);
      walk.Leave(item, JudgeShape(item, of_elements, selection.ToleranceOf(op), walk));
    }
  }
  rules.in_lockstep.Close();
  history = walk.Close();
  return judgement;
}

}  // namespace opdiff
