#include "compare/lone_calls.h"

#include <algorithm>
#include <set>

#include "base/format.h"
#include "base/text.h"

namespace opdiff {
namespace {

// The unpaired calls between `op` and the last paired call before it.
std::vector<std::string> CallsBefore(const Run& run, const Operator* op, const std::set<const Operator*>& unpaired) {
  std::vector<std::string> names;
  while (op != run.ops.data()) {
    --op;
    if (op->kind != OpKind::kCall) continue;
    if (!unpaired.contains(op)) break;
    names.emplace_back(op->name);
  }
  std::ranges::reverse(names);
  return names;
}

}  // namespace

void NoteLoneCalls(const MeasuredRuns& runs, Diagnosis& diagnosis) {
  const auto undumped = [](const Finding& finding) {
    return finding.cause == Cause::kUndumpedCode && !finding.in_graph;
  };
  if (std::ranges::none_of(diagnosis.findings, undumped)) return;
  std::set<const Operator*> unpaired;
  bool pairs_calls = false;  // Otherwise one run may be dumped without its calls.
  for (const OpPair& op : runs.pairing.ops) {
    if (!op.Paired()) unpaired.insert(&op.Either());
    pairs_calls = pairs_calls || (op.Paired() && op.target->kind == OpKind::kCall);
  }
  for (Finding& finding : diagnosis.findings) {
    const ValuePair& shown = runs.pairing.values[finding.pair];
    if (!pairs_calls || !undumped(finding) || !shown.Paired()) continue;
    const auto own = CallsBefore(runs.target, &runs.target.OperatorOf(*shown.target), unpaired);
    const auto other = CallsBefore(runs.golden, &runs.golden.OperatorOf(*shown.golden), unpaired);
    if (!own.empty()) finding.differences.push_back(Format("only the target calls {} before it", Listed(own)));
    if (!other.empty()) finding.differences.push_back(Format("only the golden calls {} before it", Listed(other)));
  }
}

}  // namespace opdiff
