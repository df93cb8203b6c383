#include "diagnose/ranks/across.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace opdiff {
namespace {

// A fault on one rank reaches the others through their next collective, which may not be dumped. So a finding that
// rests on the golden alone is dropped if another rank went wrong earlier in the step.
void DropWhatOtherRanksExplain(std::vector<Finding>& findings) {
  const bool one_rank = std::all_of(findings.begin(), findings.end(),
                                    [&](const Finding& finding) { return finding.run.rank == findings[0].run.rank; });
  if (one_rank) return;
  std::stable_sort(findings.begin(), findings.end(), [](const Finding& a, const Finding& b) {
    return std::tie(a.run.step, a.pair) < std::tie(b.run.step, b.pair);
  });
  std::map<std::optional<int64_t>, Finding> first_in_step;
  for (const Finding& finding : findings) {
    if (!finding.communicates) first_in_step.try_emplace(finding.run.step, finding);
  }
  std::erase_if(findings, [&](const Finding& finding) {
    const auto first = first_in_step.find(finding.run.step);
    const bool may_hide_one =
        finding.cause == Cause::kUndumpedCode || (finding.cause == Cause::kKernel && !finding.module.empty());
    const bool own_evidence = finding.replay || !(may_hide_one || finding.communicates);
    if (own_evidence || first == first_in_step.end() || first->second.run.rank == finding.run.rank) return false;
    return finding.communicates || first->second.pair < finding.pair;
  });
}

}  // namespace

AcrossRanks BlameAcrossRanks(std::vector<RankTrace> /*traces*/, std::vector<Finding> findings,
                             const std::vector<int64_t>& /*all_ranks*/) {
  DropWhatOtherRanksExplain(findings);
  return {.findings = std::move(findings)};
}

}  // namespace opdiff
